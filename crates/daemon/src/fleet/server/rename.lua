-- Takes a host's "NAME ID", and forgets its reports under other names, which would count twice.
local id = string.match(ARGV[1], ' %x+$')
for _, host in ipairs(redis.call('HKEYS', hosts)) do
  if host ~= ARGV[1] and string.sub(host, -#id) == id then
    redis.call('HDEL', hosts, host)
  end
end
