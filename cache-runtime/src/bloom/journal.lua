-- Returns the journal after its first keys.
local skipped = ...
local filter = read()
return filter and redis.call('GETRANGE', key, journal_at(filter) + skipped * 8, -1) or ''
