#!/bin/sh
# Runs in the guest's Debian before systemd does: a host whose network systemd-networkd sets up
# after the service has started.
set -e
dpkg -i /payload/ratelimit.deb
cat >>/etc/ratelimit/config.toml <<END
interfaces = ["bond0", "eth0", "eth4"]
[default]
rate = "1/hour"
burst = 10
END

# The bonding module creates an empty bond early in the boot.
ip link add bond0 type bond mode active-backup
printf '[NetDev]\nName=bond0\nKind=bond\n[Bond]\nMode=active-backup\n' >/etc/systemd/network/bond0.netdev
network() { printf '[Match]\nName=%s\n%b\n' "$1" "$2" >"/etc/systemd/network/$1.network"; }
# virtio-net has native XDP, and e1000e has none.
network eth2 '[Network]\nBond=bond0'
network eth5 '[Network]\nBond=bond0'
network bond0 '[Network]\nAddress=198.51.100.1/24'
# igb refuses this MTU while it has a native program.
network eth4 '[Link]\nMTUBytes=9000\n[Network]\nAddress=203.0.113.1/24'
network eth0 '[Network]\nAddress=192.0.2.1/24'
systemctl enable ratelimit systemd-networkd
