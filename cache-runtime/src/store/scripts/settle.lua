-- Ends a load, storing its envelope or, without one, marking the key as unshared.
-- Returns 0 if it is fenced, 1 if a later load has stored its value, and else 2.
local value, owner, channel, message, fence, revision, keep_for, envelope = ...
local variant = string.sub(value, 2)
local r, l, w, u = 'r' .. variant, 'l' .. variant, 'w' .. variant, 'u' .. variant
local current, stored, lease, waiters, unshared = unpack(fields('f', r, l, w, u))

local outcome = 2
if current ~= fence then
  outcome = 0
elseif stored and stored ~= revision and revision_in(stored, microseconds()) > tonumber(revision) then
  outcome = 1
end

if outcome == 2 and envelope ~= '' then
  redis.call('HSET', key, value, envelope, r, revision)
  if unshared then redis.call('HDEL', key, u) end
  -- `GT` needs Redis 7, and an expiry, which the claim has set.
  if redis.REDIS_VERSION_NUM then redis.call('PEXPIRE', key, keep_for, 'GT') else outlast(keep_for) end
elseif outcome == 2 then
  redis.call('HDEL', key, value)
  redis.call('HSET', key, r, revision, u, '1')
end

if lease and string.find(lease, owner .. ' ', 1, true) == 1 then
  redis.call('HDEL', key, l, w)
  wake(waiters, channel, message)
elseif outcome == 2 then
  wake(waiters, channel, message)
end
return outcome
