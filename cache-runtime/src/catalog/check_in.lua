-- Scores each record by when it expires. `records` is a run of lifetimes, each with its record.
local keep_for, most, records = ...
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if redis.call('TYPE', key).ok ~= 'zset' then redis.call('DEL', key) end
local at, lifetime, record = 1
while at <= #records do
  lifetime, record, at = struct.unpack('>I8I4c0', records, at)
  redis.call('ZADD', key, now + lifetime, record)
end
redis.call('PEXPIRE', key, keep_for)
redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
redis.call('ZREMRANGEBYRANK', key, 0, -1 - most)
