-- Runs every command that the cache uses, so that a gap in the ACL shows at start-up.
local key = KEYS[1]
local commands = {
  -- DEL comes first: once it is known to work, the key cannot be left behind.
  {'DEL', key}, {'TIME'}, {'TYPE', key}, {'PTTL', key}, {'PEXPIRE', key, 1},
  {'GET', key}, {'SET', key, 1}, {'GETRANGE', key, 0, 0}, {'SETRANGE', key, 0, 1},
  {'APPEND', key, 1}, {'SETBIT', key, 0, 1}, {'BITFIELD_RO', key, 'GET', 'u1', 0}, {'DEL', key},
  {'HSET', key, 1, 1}, {'HGET', key, 1}, {'HMGET', key, 1}, {'HEXISTS', key, 1}, {'HKEYS', key},
  {'HDEL', key, 1},
  {'ZADD', key, 1, 1}, {'ZINCRBY', key, 1, 1}, {'ZCARD', key}, {'ZREVRANGEBYSCORE', key, 1, 0},
  {'ZREMRANGEBYRANK', key, 0, 0}, {'ZREMRANGEBYSCORE', key, 0, 1},
}
for _, channel in ipairs(ARGV) do
  table.insert(commands, {'PUBLISH', channel, ''})
end

for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    redis.pcall('DEL', key)
    -- Redis does not always say which command it denied.
    return {err = string.gsub(reply.err, '^-', '') .. ' (in ' .. command[1] .. ')'}
  end
end
