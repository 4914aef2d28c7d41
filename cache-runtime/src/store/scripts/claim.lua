-- Grants a load its fence and revision and, if it is exclusive, the lease.
--
-- `terms` is "<field> <seen> <lease's ms> <fence's ms>". `seen` is the revision that the read saw,
-- '-' for none, or '?' for garbage. With 'r', this is the read: it claims only a new key, and gives
-- the envelope of any other. `holder` is "<process>.<claim> <stamp> ".
local parsed, value, seen, lease_for, fence_for, variant, l, now, now_text, lease_end

-- For each key.
local terms, holder, new_fence = ...
if terms ~= parsed then
  parsed, value, seen, lease_for, fence_for = terms, string.match(terms, '^(%S+) (%S+) (%d+) (%d+)$')
  variant, now = string.sub(value, 2), microseconds()
  l, now_text = 'l' .. variant, now_text or digits(now)
  lease_end = lease_for ~= '0' and digits(now / 1000 + lease_for)
end

-- A new key is the common case, and has nothing to check. The reply is then the revision alone.
local life = call('PTTL', key)
if life == -2 then
  if lease_end then
    call('HSET', key, 'f', new_fence, 'n', now_text, l, holder .. lease_end)
  else
    call('HSET', key, 'f', new_fence, 'n', now_text)
  end
  call('PEXPIRE', key, fence_for)
  return now
elseif seen == 'r' then
  local envelope = redis.pcall('HGET', key, value)
  return type(envelope) == 'string' and envelope
end

local fence, issued, stored, lease, waiters, unshared =
  unpack(fields('f', 'n', 'r' .. variant, l, 'w' .. variant, 'u' .. variant))
stored = stored or revision_of(value)
local writes = {}

-- Where the last value could not be shared, each process must load, and none waits for another.
if lease_end and not (unshared and call('HEXISTS', key, value) == 0) then
  if stored and seen ~= '?' and stored ~= seen and call('HEXISTS', key, value) == 1 then
    return {'changed'}
  end
  -- A process orders its own loads itself, and a lease with another stamp has been invalidated.
  local process, stamp = string.match(holder, '^(%x+)%S* (%S+)')
  local other, other_stamp, ends = lease_in(lease)
  local left = other and math.ceil(ends - now / 1000) or 0
  if left > 0 and other_stamp == stamp and string.sub(other, 1, 16) ~= process then
    waiters = waiters or ''
    if waiters ~= '*' and not string.find(waiters, process, 1, true) then
      call('HSET', key, 'w' .. variant, #waiters < 128 and waiters .. process or '*')
    end
    return {'held', left}
  end
  writes = {l, holder .. lease_end}
end

if not is_fence(fence) then fence = new_fence end
local highest = math.max(revision_in(issued, now), revision_in(stored, now))
local revision = highest < now and now_text or digits(highest + 1)
call('HSET', key, 'f', fence, 'n', revision, unpack(writes))
outlast(fence_for)
return {'granted', math.floor(now / 1000), fence, revision}
