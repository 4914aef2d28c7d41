-- A filter is one string: this header, the bits, a seal, and a journal of 8-byte fingerprints.
-- The header has the size of the bits (0 until built), the hashes for each key, and three tickets:
-- of the installed build, of the one that opened the journal (0 if closed), and the latest.
local HEADER, HEADER_LENGTH, MAGIC, SEAL = '>c4I4Bddd', 33, 'blm1', '\165'

local function header(filter)
  return struct.pack(
    HEADER, MAGIC, filter.size, filter.hashes, filter.installed, filter.opened, filter.latest)
end

local function journal_at(filter)
  return HEADER_LENGTH + filter.size + 1
end

-- Anything else under the key is garbage, and goes.
local function read()
  local text = redis.pcall('GETRANGE', key, 0, HEADER_LENGTH - 1)
  if text == '' then return end
  if type(text) == 'string' and #text == HEADER_LENGTH then
    local magic, size, hashes, installed, opened, latest = struct.unpack(HEADER, text)
    local seal_at = HEADER_LENGTH + size
    if magic == MAGIC and redis.call('GETRANGE', key, seal_at, seal_at) == SEAL then
      return {size = size, hashes = hashes, installed = installed, opened = opened, latest = latest}
    end
  end
  redis.call('DEL', key)
end

local function set_bits(filter, fingerprints)
  local bits = filter.size * 8
  for at = 1, #fingerprints - 7, 8 do
    local position, step = struct.unpack('>I4I4', fingerprints, at)
    for round = 1, filter.hashes do
      position, step = (position + step) % bits, step + round
      redis.call('SETBIT', key, HEADER_LENGTH * 8 + position, 1)
    end
  end
end

