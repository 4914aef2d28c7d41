-- Stores an envelope that no load made, unless a fresh value is there or a load holds the lease.
-- Returns whether it did.
local value, stamp, revision, keep_for, envelope = ...
local variant = string.sub(value, 2)

if call('PTTL', key) == -2 then
  call('HSET', key, value, envelope)
  call('PEXPIRE', key, keep_for)
  return 1
end

local old, stored, lease = unpack(fields(value, 'r' .. variant, 'l' .. variant))
local now = microseconds()
local _, holder_stamp, ends = lease_in(lease)
if holder_stamp == stamp and ends * 1000 > now then return 0 end
if old and #old >= 58 then
  local old_stamp, _, fresh_until, _, expired_at = struct.unpack('>c8I8I8c10I8', old, #old - 41)
  local is_current = old_stamp == string.sub(envelope, -42, -35)
  if is_current and expired_at == 0 and fresh_until * 1000 > now then return 0 end
end
-- A load that began after this envelope was made has ended already.
if revision_in(stored or revision_of(value), now) >= tonumber(revision) then return 0 end

call('HSET', key, value, envelope, 'r' .. variant, revision)
outlast(keep_for)
return 1
