-- Scores each process by when it last checked in, and returns how many there are.
local process, counts_for = ...
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if redis.call('TYPE', key).ok ~= 'zset' then redis.call('DEL', key) end
redis.call('ZADD', key, now, process)
redis.call('PEXPIRE', key, counts_for)
redis.call('ZREMRANGEBYSCORE', key, '-inf', now - counts_for)
return redis.call('ZCARD', key)
