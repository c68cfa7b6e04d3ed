-- Starts every script. Times are milliseconds on the server's clock, and 0 means never.

-- records: key -> "VERSION EXPIRY KEPT_UNTIL BODY", and three fields of the fleet's own:
--   #born names this generation of the log, #clock is the last sequence number given out, and
--   #horizon is the time before which removals have been forgotten.
-- log: every key, scored by the sequence number of its last write.
-- expiry: the keys that are not kept for ever, scored by KEPT_UNTIL.
-- hosts: "NAME ID" -> "LAST_SEEN REPORT".
-- bookmark: one host's position in the log. A server that loses data loses this with it.
local records, log, expiry, hosts, bookmark = unpack(KEYS)

-- A key of another type would fail every script, so it counts as lost. Without #born, the next
-- poll rebuilds the log.
for i, expected in ipairs({ 'hash', 'zset', 'zset', 'hash', 'string' }) do
  local found = KEYS[i] and redis.call('TYPE', KEYS[i]).ok or 'none'
  if found ~= expected and found ~= 'none' then
    redis.call('UNLINK', KEYS[i])
    redis.call('HDEL', records, '#born')
  end
end

local DAY = 24 * 3600 * 1000
local REMOVALS_LAST = 30 * DAY
-- Lua's numbers are doubles, which cannot count on from here.
local VERSION_LIMIT = 2 ^ 53
-- The year 2112 in microseconds. A higher number is damage, and the sequence must not follow it.
local CLOCK_LIMIT = 2 ^ 52

local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Lua's own conversion keeps only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

-- Returns nil if the field is missing or damaged.
local function field(name)
  local number = tonumber(string.match(redis.call('HGET', records, name) or '', '^%d+$') or '')
  return number and number < CLOCK_LIMIT and number or nil
end

-- Returns the version, expiry, time kept and body; or nothing, if `value` is malformed.
local function parse(value)
  local version, ends, kept, body = string.match(value or '', '^(%d+) (%d+) (%d+) (.*)$')
  if version then
    local function moment(it) return it == '0' and math.huge or tonumber(it) end
    return tonumber(version), moment(ends), moment(kept), body
  end
end

-- Returns nothing for a record that no host accepts.
local function read(key)
  local version, ends, kept, body = parse(redis.call('HGET', records, key))
  if version and version < VERSION_LIMIT then
    return version, ends, kept, body
  end
end

local function after(left)
  return left == '' and math.huge or now + tonumber(left)
end

local clock = math.max(field('#clock') or 0, micros)

-- Moves the sequence past `version`, and returns a version that is higher than both.
local function advance(version)
  clock = math.max(clock, version < CLOCK_LIMIT and version or 0) + 1
  return math.max(clock, version + 1)
end

-- Puts `key` at the end of the log. Call `advance` first.
local function index(key, kept)
  redis.call('ZADD', log, text(clock), key)
  if kept == math.huge then
    redis.call('ZREM', expiry, key)
  else
    redis.call('ZADD', expiry, text(kept), key)
  end
end

local function store(key, version, ends, kept, body)
  local function moment(it) return it == math.huge and '0' or text(it) end
  redis.call('HSET', records, key, table.concat({ text(version), moment(ends), moment(kept), body }, ' '))
  index(key, kept)
end

local function announce()
  redis.call('HSET', records, '#clock', text(clock))
  redis.call('PUBLISH', log, '')
end

-- Whether the server still has all that the host read up to `position`.
local function remembers(position)
  local born, last = string.match(redis.call('GET', bookmark) or '', '^(%d+) (%d+)$')
  return born ~= nil and tonumber(born) == field('#born') and tonumber(last) >= tonumber(position)
end
