#!/bin/busybox sh
# The guest's first process. It makes the host's files its read-only root, brings up
# Soft-RoCE as rxe0, and runs job.sh from the job's folder, which is /mnt.
/bin/busybox --install -s /bin

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=524288,$3" "$1" "$2"; }

(
	set -e
	for module in /modules/*; do insmod "$module"; done
	share root /host ro,cache=loose
	share job /host/mnt cache=mmap
	mount -t proc none /host/proc
	mount -t sysfs none /host/sys
	mount -t devtmpfs none /host/dev
	mkdir /host/dev/shm
	for scratch in /host/dev/shm /host/run; do mount -t tmpfs none $scratch; done
	ulimit -l unlimited

	# /tmp stays the host's, since the tools may be installed there.
	export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/run
	set +e
	chroot /host /bin/sh -ec '
		ip link set lo up
		ip link add roce0 up mtu 9000 type dummy
		ip address add 198.18.0.1/24 dev roce0
		rdma link add rxe0 type rxe netdev roce0
		cd /mnt
		exec bash job.sh' >/host/mnt/output 2>&1
	echo $? >/host/mnt/status
)
sync
poweroff -f
