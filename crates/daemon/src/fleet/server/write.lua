-- Takes a place, and the key, time left and body of each edit. Makes all of them, or none if one
-- of the keys was written after that place.
local place = ARGV[1]
if not remembers(place) then
  return 0
end
for i = 2, #ARGV, 3 do
  if (tonumber(redis.call('ZSCORE', log, ARGV[i])) or 0) > tonumber(place) then
    return 0
  end
end

for i = 2, #ARGV, 3 do
  local key, ends, body = ARGV[i], after(ARGV[i + 1]), ARGV[i + 2]
  local version, _, kept = read(key)
  -- It stays for as long as a host that is away may hold what it replaces.
  kept = math.max(ends, math.min(kept or 0, now + REMOVALS_LAST))
  store(key, tick(version or 0), ends, kept, body)
end
announce()
return 1
