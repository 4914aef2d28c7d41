-- Ends a load, storing its envelope or, without one, marking the key as unshared.
-- Returns 0 if it is fenced, 1 if a later load has stored its value, and else 2.
local value, owner, channel, message, fence, made_fence, revision, keep_for, envelope = ...
local variant = string.sub(value, 2)
local r, l, w, u = 'r' .. variant, 'l' .. variant, 'w' .. variant, 'u' .. variant
local current, issued, stored, lease, waiters, unshared = unpack(fields('f', 'n', r, l, w, u))
-- No other load and no other value relies on this fence.
local is_alone = made_fence == '1' and issued == revision

local outcome = 2
if current ~= fence then
  outcome = 0
elseif not is_alone and revision_in(stored or revision_of(value), microseconds()) > tonumber(revision) then
  outcome = 1
end

local needless = {}
if outcome == 2 and envelope ~= '' then
  -- Each field costs about as much as a small value. Reading a large one for its revision is slow.
  if is_alone then needless = {'f', 'n'} end
  if is_alone and not stored and #envelope <= 1024 then
    redis.call('HSET', key, value, envelope)
  else
    redis.call('HSET', key, value, envelope, r, revision)
  end
  if unshared then table.insert(needless, u) end
  -- `GT` needs Redis 7, and an expiry, which the claim has set.
  if redis.REDIS_VERSION_NUM then redis.call('PEXPIRE', key, keep_for, 'GT') else outlast(keep_for) end
elseif outcome == 2 then
  redis.call('HDEL', key, value)
  redis.call('HSET', key, r, revision, u, '1')
end

local has_lease = lease and string.find(lease, owner .. ' ', 1, true) == 1
if has_lease then
  redis.call('HDEL', key, l, w, unpack(needless))
elseif needless[1] then
  redis.call('HDEL', key, unpack(needless))
end
if has_lease or outcome == 2 then wake(waiters, channel, message) end
return outcome
