-- Opens the journal. Returns the build's ticket, and how many keys the journal has already.
-- A ticket is a time, since a counter would start again after an eviction.
local keep_for = ...
local filter = read() or {size = 0, hashes = 0, installed = 0, opened = 0, latest = 0}
local time = redis.call('TIME')
filter.latest = math.max(time[1] * 1000000 + time[2], filter.latest + 1)
if filter.opened == 0 then filter.opened = filter.latest end

local length = redis.call('SETRANGE', key, 0, header(filter) .. (filter.size == 0 and SEAL or ''))
redis.call('PEXPIRE', key, keep_for)
return {filter.latest, (length - journal_at(filter)) / 8}
