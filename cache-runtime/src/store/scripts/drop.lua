-- Deletes an entry's hash or a token, and announces that in the same step.
local channel, message = ...
redis.call('DEL', key)
redis.call('PUBLISH', channel, message)
