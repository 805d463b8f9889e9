#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: sets up a small host, runs /job, and prints its status.
set -e
/bin/busybox --install -s /bin
export PATH=/bin PROCFREQ=/bin/procfreq PROCFREQ_WORKLOAD=/bin/workload

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for folder in /tmp /run /dev/shm; do mount -t tmpfs tmpfs $folder; done
mount -t securityfs securityfs /sys/kernel/security
if [ "$PROCFREQ_CGROUP" = v1 ]; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir /sys/fs/cgroup/cpu,cpuacct
    mount -t cgroup -o cpu,cpuacct cgroup /sys/fs/cgroup/cpu,cpuacct
    for name in cpu cpuacct; do ln -s cpu,cpuacct /sys/fs/cgroup/$name; done
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
fi

printf '%s\n' root:x:0:0::/:/bin/sh nobody:x:65534:65534::/:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >/etc/group
hostname guest
if [ -d /proc/sys/net/ipv4 ]; then ip link set lo up; fi
stty -onlcr cols 160 rows 50

status=0
sh /job </dev/null || status=$?
echo "guest-exit-status=$status"
# Setting the terminal waits until all output has left it.
stty onlcr
# QEMU takes a reboot as the end, and a kernel without PCI cannot power off.
reboot -f
