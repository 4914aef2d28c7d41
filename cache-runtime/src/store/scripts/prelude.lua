local call = redis.call

-- Lua prints only 14 digits by itself.
local function digits(number)
  return string.format('%.0f', number)
end

-- Read once for all the keys of a run.
local started
local function microseconds()
  if not started then
    local time = call('TIME')
    started = time[1] * 1000000 + time[2]
  end
  return started
end

-- Reads hash fields. A key of another type is garbage: it goes, and the fields are absent.
local function fields(...)
  local values = redis.pcall('HMGET', key, ...)
  if not values.err then return values end
  call('DEL', key)
  return {}
end

-- Lengthens the key's life, and never shortens it.
local function outlast(milliseconds)
  if call('PTTL', key) < tonumber(milliseconds) then
    call('PEXPIRE', key, milliseconds)
  end
end

-- A stored revision. One that is not a number, or is a day ahead, is garbage.
local function revision_in(text, now)
  local revision = tonumber(text or '')
  return revision and revision < now + 86400e6 and revision or 0
end

-- The revision inside a field's envelope, for where no field of its own holds it.
local function revision_of(value)
  local envelope = call('HGET', key, value)
  if envelope and #envelope >= 58 then return digits(struct.unpack('>I8', envelope, #envelope - 49)) end
end

local function is_fence(text)
  return text and #text < 19 and string.match(text, '^[1-9]%d*$')
end

-- A lease is "<process>.<claim> <stamp> <end in ms>".
local function lease_in(text)
  return string.match(text or '', '^(%S+) (%S+) (%d+)$')
end

-- `waiters` is a run of 16-digit process ids, or '*' when there are too many to name.
local function wake(waiters, channel, message)
  if waiters == '*' then
    call('PUBLISH', channel, message)
  elseif waiters then
    for process in string.gmatch(string.sub(waiters, 1, 128), string.rep('%x', 16)) do
      call('PUBLISH', channel .. '/' .. process, message)
    end
  end
end
