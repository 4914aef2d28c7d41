-- Turns a function off for some time, which may be none, and has the fleet look. `mode` is ZADD's.
local name, mode, off_for, keep_for, channel, message = ...
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if redis.call('TYPE', key).ok ~= 'zset' then redis.call('DEL', key) end
-- Deleting first lets the rest run on a server that is out of memory.
redis.call('ZREMRANGEBYSCORE', key, '-inf', now - keep_for)
redis.call('ZADD', key, mode, string.format('%.0f', now + off_for), name)
redis.call('PEXPIRE', key, keep_for)
redis.call('PUBLISH', channel, message)
