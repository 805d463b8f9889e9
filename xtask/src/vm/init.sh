#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: sets up a small host, and runs the job.
set -e
/bin/busybox --install -s /bin
export PATH=/bin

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
exec sh run_job
