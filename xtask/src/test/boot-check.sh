#!/bin/bash
# Runs in the guest under systemd: the network has come up whole, and is protected.
set -euo pipefail
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -u ratelimit -u systemd-networkd -n 80; exit 1' ERR
set -o errtrace

eventually() {
    for _ in {1..400}; do "$@" && return || sleep 0.3; done
    return 1
}
shows() { [[ $(ip address show "$1") == *$2* ]]; }
settled() { [[ $(ratelimit status) != *"until its configuration"* ]]; }
mode() { ratelimit status --json | jq -r ".interfaces[] | select(.name == \"$1\") | .mode"; }

eventually shows eth2 "master bond0"
eventually shows eth5 "master bond0"
eventually shows bond0 198.51.100.1
eventually shows eth4 "mtu 9000"
eventually settled
ratelimit status
[[ $(mode bond0) == generic && $(mode eth4) == generic && $(mode eth0) == native ]]
(($(journalctl -u ratelimit | grep -c "until its configuration is complete") == 3))

# The cable of eth0 ends at eth1. Exactly the burst is answered.
ip netns add client
ip link set eth1 netns client
ip -n client address add 192.0.2.2/24 dev eth1
ip -n client link set eth1 up
eventually ip netns exec client ping -q -c 1 -W 1 192.0.2.1
[[ $(ip netns exec client ping -q -c 30 -i 0.05 -W 5 192.0.2.1 || true) == *" 9 received"* ]]
