-- Adds to one window's ranking. `counts` is a run of calls, each with its member.
local keep_for, most_ranked, counts = ...
if redis.call('TYPE', key).ok ~= 'zset' then redis.call('DEL', key) end
local at, calls, member = 1
while at <= #counts do
  calls, member, at = struct.unpack('>I8I4c0', counts, at)
  redis.call('ZINCRBY', key, calls, member)
end
redis.call('PEXPIRE', key, keep_for)
redis.call('ZREMRANGEBYRANK', key, 0, -1 - most_ranked)
