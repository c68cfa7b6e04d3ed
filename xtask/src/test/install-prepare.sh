#!/bin/sh
# Runs in the guest's Debian before systemd does: a host that boots with the service enabled.
set -e
dpkg -i /payload/old.deb

# Nothing refills during the test, so one packet past the burst is a moment without the filter.
cat >>/etc/ratelimit/config.toml <<END
interfaces = ["eth0"]
[default]
rate = "1/hour"
burst = 10
END

# Ordered as systemd-networkd is, and notes what a network manager would find.
cat >/etc/systemd/system/network-manager.service <<END
[Unit]
DefaultDependencies=no
After=network-pre.target
Before=multi-user.target
[Service]
Type=oneshot
ExecStart=sh -c 'ip link show eth0 >/run/eth0-at-boot'
[Install]
WantedBy=multi-user.target
END
systemctl enable ratelimit network-manager
