-- The key holds the time at which the bucket is empty.
-- Returns the wait until the cost fits. All times are microseconds.
local cost, capacity, reserves = ...
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- The key's expiry caps the debt, so garbage or a clock that stepped back blocks nobody for long.
local debt = (tonumber(redis.pcall('GET', key)) or 0) - now
if not (debt > 0) then debt = 0 end
if debt > 0 then debt = math.min(debt, math.max(redis.call('PTTL', key), 0) * 1000) end

debt = debt + cost
local wait = math.max(debt - capacity, 0)
if wait == 0 or reserves == '1' then
  local life = math.ceil(debt / 1000) + 1000
  redis.call('SET', key, string.format('%.0f', now + debt), 'PX', string.format('%.0f', life))
end
return wait
