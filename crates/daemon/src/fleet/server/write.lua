-- Takes a position in the log, and the key, time left and body of each edit. Makes all of them,
-- or none if one of the keys was written after that position.
local position = ARGV[1]
if not remembers(position) then
  return 0
end
for i = 2, #ARGV, 3 do
  if (tonumber(redis.call('ZSCORE', log, ARGV[i])) or 0) > tonumber(position) then
    return 0
  end
  if read(ARGV[i]) == VERSION_LIMIT - 1 then
    return redis.error_reply('ERR "' .. ARGV[i] .. '" has the highest possible version and cannot change')
  end
end

for i = 2, #ARGV, 3 do
  local key, ends, body = ARGV[i], after(ARGV[i + 1]), ARGV[i + 2]
  local version, _, kept = read(key)
  -- The record stays for as long as an offline host may hold the one that it replaces.
  kept = math.max(ends, math.min(kept or 0, now + REMOVALS_LAST))
  store(key, advance(version or 0), ends, kept, body)
end
announce()
return 1
