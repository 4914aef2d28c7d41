local key = KEYS[1]

-- Redis does not always say which command it denied.
local function try(command, ...)
  local reply = redis.pcall(command, ...)
  if type(reply) == 'table' and reply.err then
    error({ err = string.gsub(reply.err, '^-', '') .. ' (in ' .. command .. ')' })
  end
end

local ok, failure = pcall(function()
  for _, channel in ipairs(ARGV) do
    try('PUBLISH', channel, '')
  end
  try('TIME')
  -- DEL comes first: once it is known to work, the key cannot be left behind.
  try('DEL', key)
  try('SET', key, 1, 'PX', 1000)
  try('GET', key)
  try('DEL', key)
  try('HSET', key, 'field', 1)
  try('HGET', key, 'field')
  try('PEXPIRE', key, 1000)
end)
redis.pcall('DEL', key)
if not ok then
  return type(failure) == 'table' and failure or redis.error_reply(failure)
end
