-- Returns the time, the horizon, the new place and the records after `place`; or nil if the host
-- has to start over. An empty `place` is the start.
local place, page, horizon, host, report = unpack(ARGV)

-- The log and the records are of no use without each other.
if redis.call('HEXISTS', records, '#born') == 0
  or redis.call('EXISTS', log) == 0 and redis.call('HLEN', records) > 3 then
  redis.call('DEL', records, log, expiry)
  redis.call('HSET', records, '#born', text(micros), '#clock', text(clock), '#horizon', 0)
end
if place == '' then
  place = '0'
elseif not remembers(place) then
  return false
end

horizon = math.max(tonumber(horizon), field('#horizon'))
for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', text(now), 'LIMIT', 0, page)) do
  local _, ends, kept = read(key)
  if kept and kept > ends and kept <= now then
    horizon = math.max(horizon, kept - REMOVALS_LAST)
  end
  redis.call('HDEL', records, key)
  redis.call('ZREM', log, key)
  redis.call('ZREM', expiry, key)
end
if horizon > field('#horizon') then
  redis.call('HSET', records, '#horizon', text(horizon))
end

local found = {}
local keys = redis.call('ZRANGEBYSCORE', log, '(' .. place, '+inf', 'LIMIT', 0, page)
if #keys > 0 then
  for i, value in ipairs(redis.call('HMGET', records, unpack(keys))) do
    found[2 * i - 1], found[2 * i] = keys[i], value or ''
  end
  place = text(tonumber(redis.call('ZSCORE', log, keys[#keys])))
end
redis.call('SET', bookmark, text(field('#born')) .. ' ' .. place, 'PX', DAY)
if report ~= '' then
  redis.call('HSET', hosts, host, text(now) .. ' ' .. report)
end
return { now, horizon, tonumber(place), found }
