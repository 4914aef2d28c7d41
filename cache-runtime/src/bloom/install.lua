-- Puts a build's bits in place, with the keys of the journal that they do not have yet.
-- Returns 0 if the journal has not been open since the build began.
local keep_for, ticket, merged, hashes, bits = ...
ticket = tonumber(ticket)
local filter = read()
if not filter then return 0 end
if filter.installed >= ticket then return 1 end
if filter.opened == 0 or filter.opened > ticket or filter.latest < ticket then return 0 end

local unmerged = redis.call('GETRANGE', key, journal_at(filter) + merged * 8, -1)
local journal = ''
if ticket == filter.latest then
  filter.opened = 0
else
  -- A later build still needs it.
  journal = redis.call('GETRANGE', key, journal_at(filter), -1)
end
filter.size, filter.hashes, filter.installed = #bits, tonumber(hashes), ticket
redis.call('SET', key, header(filter) .. bits .. SEAL .. journal, 'PX', keep_for)
set_bits(filter, unmerged)
return 1
