
-- Runs the script for each key, with its share of the arguments.
local width, replies = #ARGV / #KEYS, {}
for index = 1, #KEYS do
  key = KEYS[index]
  replies[index] = run(unpack(ARGV, (index - 1) * width + 1, index * width)) or false
end
return replies
