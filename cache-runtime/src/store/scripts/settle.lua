-- Ends a load, storing its envelope or, without one, marking the key as unshared. Returns 0 if it is
-- fenced, 1 if a later load has stored its value, 3 if it has replaced all others, and else 2.
--
-- `terms` is "<field> <kind> <1 if it replaces> <channel>". The kind is 'new' if its claim made the key,
-- 'fence' if that made only the fence, and else '-'. `notice` is the message for the fleet if it
-- replaces, and else "<process>.<claim> " and the message for waiters.
local parsed, value, kind, replaces, channel, r, l, w, u

-- Each field costs about as much as a small value. Reading a large one for its revision is slow.
local function store(envelope, revision, is_alone)
  if is_alone and #envelope <= 1024 then
    call('HSET', key, value, envelope)
    return false
  end
  call('HSET', key, value, envelope, r, revision)
  return true
end

-- For each key.
local terms, fence, revision, keep_for, envelope, notice = ...
if terms ~= parsed then
  parsed, value, kind, replaces, channel = terms, string.match(terms, '^(%S+) (%S+) (%d) (.+)$')
  local variant = string.sub(value, 2)
  r, l, w, u = 'r' .. variant, 'l' .. variant, 'w' .. variant, 'u' .. variant
end
local found = redis.pcall('HMGET', key, 'f', 'n', w)
if found.err then return 0 end
local current, waiters = found[1], found[3]
-- No other load and no other value relies on this fence, and any lease is its own.
local is_alone = kind ~= '-' and found[2] == revision

local outcome = 2
if current ~= fence then
  outcome, is_alone = 0, false
elseif not is_alone then
  local stored = call('HGET', key, r) or revision_of(value)
  if revision_in(stored, microseconds()) > tonumber(revision) then outcome = 1 end
end

if replaces == '1' then
  if outcome ~= 2 then return outcome end
  call('DEL', key)
  store(envelope, revision, true)
  call('PEXPIRE', key, keep_for)
  call('PUBLISH', channel, notice)
  return 3
end

if outcome == 2 and envelope ~= '' then
  local has_revision = store(envelope, revision, is_alone)
  -- `GT` needs Redis 7, and an expiry, which the claim has set.
  if redis.REDIS_VERSION_NUM then call('PEXPIRE', key, keep_for, 'GT') else outlast(keep_for) end
  if is_alone then
    call('HDEL', key, 'f', 'n', l)
    if waiters or kind ~= 'new' then call('HDEL', key, w, u, has_revision and u or r) end
    if waiters then wake(waiters, channel, string.match(notice, ' (.*)')) end
    return outcome
  end
  call('HDEL', key, u)
elseif outcome == 2 then
  call('HDEL', key, value)
  call('HSET', key, r, revision, u, '1')
end

local owner, message = string.match(notice, '^(%S+) (.*)')
local has_lease = lease_in(call('HGET', key, l)) == owner
if has_lease then call('HDEL', key, l, w) end
if has_lease or outcome == 2 then wake(waiters, channel, message) end
return outcome
