#!/bin/bash
# Runs in the guest under systemd: the life of the package, while eth1 floods eth0.
set -euo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -u ratelimit -n 40; exit 1' ERR
set -o errtrace
config=/etc/ratelimit/config.toml

step() { echo "== $*"; }
fails() { ! "$@"; }
daemon() { systemctl show ratelimit --property MainPID --value; }
attached() { [[ $(ip link show eth0) == *prog/xdp* ]]; }
native() { [[ $(ratelimit status) == *"native mode"* ]]; }
hooked() { [[ $(tc filter show dev eth0 egress) == *ratelimit:default* ]]; }
dropped() { ratelimit stats --json | jq .dropped.packets; }
received() { nstat -asz IcmpInEchos | awk '/Icmp/ { print $2 }'; }
eventually() {
    for _ in {1..400}; do "$@" && return || sleep 0.3; done
    return 1
}

drops=0
drops_go_on() { (($(dropped) > drops + 200)); }
holds() {
    ratelimit status >/dev/null
    hooked
    # The counters are those of the same filter, and the flood still runs.
    (($(dropped) >= drops))
    drops=$(dropped)
    eventually drops_go_on
    echo "received $(received), dropped $(dropped)"
    (($(received) == 10))
}
replaced() { [[ $(daemon) != "$1" ]] && systemctl is-active --quiet ratelimit; }
flood_arrives() { (($(received) > $1 + 200)); }
unfiltered() { fails attached && fails hooked && eventually flood_arrives "$(received)"; }

step "boot: attached before the network is configured, with three capabilities"
grep -q prog/xdp /run/eth0-at-boot
grep -qP '^CapEff:\t000000c000001000$' "/proc/$(daemon)/status"
systemd-analyze verify --man=no ratelimit.service
systemd-analyze security ratelimit.service | tail -n 1

ip netns add flooder
ip link set eth1 netns flooder
ip -n flooder address add 192.0.2.2/24 dev eth1
ip -n flooder link set eth1 up
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
eventually native
[[ $(journalctl -u ratelimit) != *"cannot read"* ]]
ip netns exec flooder ping -q -i 0.002 -c 300000 192.0.2.1 >/dev/null &
flood=$!
holds
ratelimit deny 203.0.113.99

step restart
before=$(daemon)
systemctl restart ratelimit
replaced "$before"
holds

step upgrade
before=$(daemon)
dpkg -i /payload/new.deb
replaced "$before"
holds

step crash
before=$(daemon)
kill -KILL "$before"
eventually replaced "$before"
holds

step "reload: a good file applies, a bad one is refused"
before=$(daemon)
printf '[deny]\nsources = ["198.51.100.77"]\n' >>$config
systemctl reload ratelimit
echo nonsense >>$config
fails systemctl reload ratelimit
fails replaced "$before"
[[ $(ratelimit list) == *198.51.100.77* && $(ratelimit list) == *203.0.113.99* ]]
holds

step "restart with a bad file: the filter stays"
fails systemctl restart ratelimit
attached
sed -i '$d' $config
systemctl reset-failed ratelimit
systemctl start ratelimit
holds

step stop
systemctl stop ratelimit
unfiltered

step purge
systemctl start ratelimit
attached
dpkg --purge ratelimit
unfiltered
[[ ! -e /var/lib/ratelimit && ! -e $config ]]

step "a first install starts nothing"
dpkg -i /payload/new.deb
fails systemctl is-active ratelimit
fails systemctl is-enabled ratelimit
unfiltered
kill $flood
ls /usr/share/man/man1/ratelimit{,-run}.1.gz /usr/share/bash-completion/completions/ratelimit

step "the default file is valid, also with every setting uncommented"
ratelimit check --config $config
sed -E 's/^#([a-z[])/\1/' $config >/tmp/uncommented.toml
ratelimit check --config /tmp/uncommented.toml

step demo
ratelimit demo
