-- Deletes an entry's hash or a token, and announces that in the same step.
redis.call('DEL', KEYS[1])
redis.call('PUBLISH', ARGV[1], ARGV[2])
