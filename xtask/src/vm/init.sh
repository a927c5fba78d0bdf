#!/bin/busybox sh
# The guest's first process. The kernel logs to ttyS0; the job's output goes to ttyS1, and its
# exit status to ttyS2. A failure before the job ends the guest with no status.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /host /changes /guest
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

# The host's files, under a layer in memory: all is writable, and the host sees none of it.
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /guest
mount -t proc proc /guest/proc
mount -t sysfs sys /guest/sys
mount -t devtmpfs dev /guest/dev
mkdir /dev/shm
mount -t tmpfs shm /guest/dev/shm
mount -t tmpfs run /guest/run
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cp /boot.sh /job.sh /bin/busybox /guest/run/

# Unlike chroot, this leaves the guest's root a real one, as `ip netns exec` needs.
exec switch_root /guest /bin/sh /run/boot.sh
