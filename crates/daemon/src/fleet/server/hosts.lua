-- Returns the age in milliseconds and the text of each host's last report. Forgets old reports.
local found = {}
local all = redis.call('HGETALL', hosts)
for i = 1, #all, 2 do
  local seen, report = string.match(all[i + 1], '^(%d+) (.*)$')
  if seen and now - seen < 7 * DAY then
    table.insert(found, { math.max(now - seen, 0), report })
  else
    redis.call('HDEL', hosts, all[i])
  end
end
return found
