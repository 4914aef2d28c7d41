
-- Runs the script for each key, with its share of the arguments.
-- One key's reply is not put in a table, which would cost Redis a sixth more.
if #KEYS == 1 then
  key = KEYS[1]
  return run(unpack(ARGV))
end
local width, replies = #ARGV / #KEYS, {}
for index = 1, #KEYS do
  key = KEYS[index]
  replies[index] = run(unpack(ARGV, (index - 1) * width + 1, index * width)) or false
end
return replies
