-- Adds a key to the bits and the journal, as far as they exist.
local keep_for, fingerprint, journal_limit = ...
local filter = read()
if not filter then return end

if filter.size > 0 then set_bits(filter, fingerprint) end
if filter.opened > 0 then
  local length = redis.call('APPEND', key, fingerprint) - journal_at(filter)
  if length > journal_limit * 8 then
    filter.opened = 0
    local rest = redis.call('GETRANGE', key, HEADER_LENGTH, journal_at(filter) - 1)
    redis.call('SET', key, header(filter) .. rest)
  end
end
redis.call('PEXPIRE', key, keep_for)
