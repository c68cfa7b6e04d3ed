-- Returns the time, the horizon, the new position and a page of the records after `position`; or
-- nil if the host has to start over. An empty `position` is the start.
local position, page, horizon, host, report = unpack(ARGV)

local OWN_FIELDS = { ['#born'] = true, ['#clock'] = true, ['#horizon'] = true }

-- The checks that take no longer in a large fleet: the log is as long as the records are many,
-- and all of its scores are sequence numbers that have been given out.
local function log_is_sound()
  local size = redis.call('HLEN', records) - 3
  return field('#born') and field('#clock') and redis.call('HEXISTS', records, '#horizon') == 1
    and redis.call('ZCARD', log) == size
    and redis.call('ZCOUNT', log, 1, text(field('#clock'))) == size
end

-- Makes the log anew from the records. The new #born sends every host back to its start.
local function rebuild_log()
  local old_clock = tonumber(redis.call('HGET', records, '#clock') or '') or 0
  local born = math.max(micros, (field('#born') or 0) + 1)
  redis.call('UNLINK', log, expiry)
  local all = redis.call('HGETALL', records)
  for i = 1, #all, 2 do
    local key, version, ends, kept, body = all[i], parse(all[i + 1])
    if not OWN_FIELDS[key] then
      advance(0)
      if version and version >= VERSION_LIMIT and version <= old_clock then
        -- A command made it while #clock was damaged, so no host has accepted it yet.
        store(key, clock, ends, kept, body)
      else
        index(key, kept or math.huge)
      end
    end
  end
  redis.call('HSET', records, '#born', text(born), '#horizon', text(field('#horizon') or 0))
  announce()
end

if not log_is_sound() then
  rebuild_log()
end
if position == '' then
  position = '0'
elseif not remembers(position) then
  return false
end

local known_horizon = field('#horizon') or 0
horizon = math.max(tonumber(horizon), known_horizon)
for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', text(now), 'LIMIT', 0, page)) do
  local _, ends, kept = read(key)
  if kept and kept > ends and kept <= now then
    horizon = math.max(horizon, kept - REMOVALS_LAST)
  end
  redis.call('HDEL', records, key)
  redis.call('ZREM', log, key)
  redis.call('ZREM', expiry, key)
end
if horizon > known_horizon then
  redis.call('HSET', records, '#horizon', text(horizon))
end

local found = {}
local start = '(' .. position
local keys = redis.call('ZRANGEBYSCORE', log, start, '+inf', 'LIMIT', 0, page)
if #keys > 0 then
  position = text(tonumber(redis.call('ZSCORE', log, keys[#keys])))
  -- If the next key had the same score as this page's last, the next page would skip it.
  local sound = redis.call('ZCOUNT', log, start, position) == #keys
  for i, value in ipairs(redis.call('HMGET', records, unpack(keys))) do
    found[2 * i - 1], found[2 * i] = keys[i], value
    sound = sound and value and not OWN_FIELDS[keys[i]]
  end
  if not sound then
    rebuild_log()
    return false
  end
end
redis.call('SET', bookmark, text(field('#born')) .. ' ' .. position, 'PX', DAY)
if report ~= '' then
  redis.call('HSET', hosts, host, text(now) .. ' ' .. report)
end
return { now, horizon, tonumber(position), found }
