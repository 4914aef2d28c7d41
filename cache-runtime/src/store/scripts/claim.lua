-- Grants a load its fence and revision and, if it is exclusive, the lease.
local value, owner, stamp, seen, lease_for, fence_for, new_fence = ...
local variant = string.sub(value, 2)

-- A new key is the common case, and has nothing to check. The reply is then the revision alone.
if redis.call('PTTL', key) == -2 then
  local revision = microseconds()
  if lease_for == '' then
    redis.call('HSET', key, 'f', new_fence, 'n', digits(revision))
  else
    local lease = owner .. ' ' .. stamp .. ' ' .. digits(revision / 1000 + lease_for)
    redis.call('HSET', key, 'f', new_fence, 'n', digits(revision), 'l' .. variant, lease)
  end
  redis.call('PEXPIRE', key, fence_for)
  return revision
end

local fence, issued, stored, lease, waiters, unshared =
  unpack(fields('f', 'n', 'r' .. variant, 'l' .. variant, 'w' .. variant, 'u' .. variant))
stored = stored or revision_of(value)
local now = microseconds()
local writes = {}

-- Where the last value could not be shared, each process must load, and none waits for another.
if lease_for ~= '' and not (unshared and redis.call('HEXISTS', key, value) == 0) then
  if stored and seen ~= '?' and stored ~= seen and redis.call('HEXISTS', key, value) == 1 then
    return {'changed'}
  end
  -- A process orders its own loads itself, and a lease with another stamp has been invalidated.
  local process = string.sub(owner, 1, 16)
  local holder, holder_stamp, ends = lease_in(lease)
  local left = holder and math.ceil(ends - now / 1000) or 0
  if left > 0 and holder_stamp == stamp and string.sub(holder, 1, 16) ~= process then
    waiters = waiters or ''
    if waiters ~= '*' and not string.find(waiters, process, 1, true) then
      redis.call('HSET', key, 'w' .. variant, #waiters < 128 and waiters .. process or '*')
    end
    return {'held', left}
  end
  writes = {'l' .. variant, owner .. ' ' .. stamp .. ' ' .. digits(now / 1000 + lease_for)}
end

if not is_fence(fence) then fence = new_fence end
local revision = digits(math.max(now, revision_in(issued, now) + 1, revision_in(stored, now) + 1))
redis.call('HSET', key, 'f', fence, 'n', revision, unpack(writes))
outlast(fence_for)
return {'granted', math.floor(now / 1000), fence, revision}
