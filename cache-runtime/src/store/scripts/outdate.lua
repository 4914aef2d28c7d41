-- Fences a key's loads, and either marks its values stale or drops all but one revision.
local channel, message, keep = ...
fields('f')
-- Deleting first lets the rest run on a server that is out of memory.
call('HDEL', key, 'f')
for _, field in ipairs(call('HKEYS', key)) do
  local letter, variant = string.sub(field, 1, 1), string.sub(field, 2)
  if letter == 'l' or letter == 'w' then
    call('HDEL', key, field)
  elseif letter == 'v' and keep == '' and string.sub(variant, 1, 2) == '1:' then
    local envelope = call('HGET', key, field)
    if string.sub(envelope, -8) == string.rep('\0', 8) then
      local expired_at = struct.pack('>I8', math.floor(microseconds() / 1000))
      call('HSET', key, field, string.sub(envelope, 1, -9) .. expired_at)
    end
  elseif letter == 'v' and (call('HGET', key, 'r' .. variant) or revision_of(field)) ~= keep then
    call('HDEL', key, field)
  end
end
call('PUBLISH', channel, message)
