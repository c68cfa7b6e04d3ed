#!/bin/sh
# Process 1: unpacks Debian into memory and hands over to its systemd.
set -e
export PATH=$PATH:/usr/sbin:/usr/bin:/sbin
mkdir /debian
mount -t tmpfs -o mode=755 debian /debian
tar -xf /debian.tar -C /debian
mv /payload /debian
chroot /debian /payload/prepare

cat >/debian/etc/systemd/system/check.service <<'END'
[Unit]
Wants=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=sh -c '/payload/check >/dev/vport0p1 2>&1; echo $? >/dev/vport0p2'
END
# Nobody logs in.
ln -s /dev/null /debian/etc/systemd/system/serial-getty@.service
exec switch_root /debian /lib/systemd/systemd --unit=check.service
