-- Starts every script. Times are milliseconds on the server's clock, where 0 is never.

-- records: key -> "VERSION END KEPT_UNTIL BODY", and the fields that start with '#'.
-- log: the keys, by the tick of their last write. Hosts read on from the last tick that they saw.
-- expiry: the keys that are not kept for ever, by KEPT_UNTIL.
-- hosts: host -> "LAST_SEEN REPORT".
-- bookmark: one host's place in the log. Any loss of data that the host had read takes it along.
local records, log, expiry, hosts, bookmark = unpack(KEYS)

local DAY = 24 * 3600 * 1000
local REMOVALS_LAST = 30 * DAY

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Lua's own conversion keeps only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

local function field(name)
  return tonumber(redis.call('HGET', records, name)) or 0
end

-- Returns the version, end, time kept and body; or nothing, if the record is missing or malformed.
local function read(key)
  local value = redis.call('HGET', records, key) or ''
  local version, ends, kept, body = string.match(value, '^(%d+) (%d+) (%d+) (.*)$')
  if version and tonumber(version) < 2 ^ 53 then
    local function moment(it) return it == '0' and math.huge or tonumber(it) end
    return tonumber(version), moment(ends), moment(kept), body
  end
end

local function after(left)
  return left == '' and math.huge or now + tonumber(left)
end

local clock = math.max(field('#clock'), micros)

-- Returns a number above every earlier one, and above `least`.
local function tick(least)
  clock = math.max(clock, least) + 1
  return clock
end

local function store(key, version, ends, kept, body)
  local function moment(it) return it == math.huge and '0' or text(it) end
  redis.call('HSET', records, key, table.concat({ text(version), moment(ends), moment(kept), body }, ' '))
  redis.call('ZADD', log, text(clock), key)
  if kept == math.huge then
    redis.call('ZREM', expiry, key)
  else
    redis.call('ZADD', expiry, text(kept), key)
  end
end

local function announce()
  redis.call('HSET', records, '#clock', text(clock))
  redis.call('PUBLISH', log, '')
end

-- Whether the server still has all that the host read up to `place`.
local function remembers(place)
  local born, last = string.match(redis.call('GET', bookmark) or '', '^(%d+) (%d+)$')
  return born ~= nil and tonumber(born) == field('#born') and tonumber(last) >= tonumber(place)
end
