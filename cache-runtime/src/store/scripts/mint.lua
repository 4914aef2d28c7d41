-- Returns the token of something that a value depends on, after making it if there is none, and
-- whether this has published the marker. Once in a run is enough, since a run is one step.
local marked

-- For each key.
local kind, keep_for, new_token, channel, marker = ...
local token

if kind == 'entry' then
  local fence, issued = unpack(fields('f', 'n'))
  token = is_fence(fence) and fence or new_token
  if token ~= fence then call('HSET', key, 'f', token) end
  -- A load that is running must not take the fence for its own, and remove it.
  if tonumber(issued or '') then call('HSET', key, 'n', digits(issued + 1)) end
else
  token = redis.pcall('GET', key)
  if type(token) ~= 'string' then
    token = new_token
    call('SET', key, token)
  end
end
outlast(keep_for)

if marked == marker then return {token, 0} end
marked = marker
call('PUBLISH', channel, marker)
return {token, 1}
