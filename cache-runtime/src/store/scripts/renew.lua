-- Keeps a running load's fence alive and, if it still has the lease, extends or frees that.
local value, owner, channel, message, lease_for, fence_for = ...
local variant = string.sub(value, 2)
local lease, waiters = unpack(fields('l' .. variant, 'w' .. variant))
local holder, stamp = lease_in(lease)

if holder == owner and lease_for == '0' then
  call('HDEL', key, 'l' .. variant, 'w' .. variant)
  wake(waiters, channel, message)
elseif holder == owner then
  local ends = digits(microseconds() / 1000 + lease_for)
  call('HSET', key, 'l' .. variant, owner .. ' ' .. stamp .. ' ' .. ends)
end
outlast(fence_for)
