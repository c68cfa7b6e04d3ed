-- Takes the key, version, time left, time kept and body of each record that a host holds and the
-- server did not show. They keep their versions, so that none replaces a later change. Returns
-- how many of them the server lacked.
local stored = 0
for i = 1, #ARGV, 5 do
  local key, version, body = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 4]
  local held, _, _, held_body = read(key)
  if not held or held < version or held == version and held_body ~= body then
    advance(version)
    store(key, version, after(ARGV[i + 2]), after(ARGV[i + 3]), body)
    stored = stored + 1
  end
end
if stored > 0 then
  announce()
end
return stored
