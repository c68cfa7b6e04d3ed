#!/usr/local/bin/busybox sh
# The guest's first process: prepares a small system and becomes /main.
set -e
export PATH=/usr/local/bin:/bin
busybox mkdir -p /bin /dev /etc /proc /run /sys /tmp /var/lib
/usr/local/bin/busybox --install -s /bin
chmod 1777 /tmp
ln -s /run /var/run
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >/etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >/etc/group

mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts pts /dev/pts
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t bpf bpf /sys/fs/bpf
mount -t tmpfs run /run
for module in /modules/*/*; do insmod "$module"; done
# Loading the bonding module creates a bond.
[ ! -e /sys/class/net/bond0 ] || ip link delete bond0
ip link set lo up

# QEMU's ports appear a moment after their driver: the output, then the exit code.
for _ in $(seq 100); do [ -e /dev/vport0p2 ] && break || sleep 0.1; done
exec /main
