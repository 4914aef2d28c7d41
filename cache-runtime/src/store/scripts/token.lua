-- Returns a function's or tag's token after lengthening its life. Where there is none, it makes
-- one if it is given one.
local keep_for, new_token = ...
local token = redis.pcall('GET', key)
if type(token) == 'string' then
  outlast(keep_for)
  return token
elseif new_token ~= '' then
  call('SET', key, new_token, 'PX', keep_for)
  return new_token
end
