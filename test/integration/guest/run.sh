#!/usr/bin/env bash
# run.sh IMAGE JOB: runs JOB/job.sh in a guest from the folder that image.sh made, prints
# its output and exits with its status. The guest has no network, and needs no KVM.
set -euo pipefail

image=$1 job=$2
rm -f "$job"/{output,status,console}
touch "$job/output"

timeout --foreground "${GUEST_TIMEOUT:-15m}" qemu-system-x86_64 \
	-nodefaults -nic none -display none -no-reboot -serial "file:$job/console" \
	-accel tcg,thread=multi -cpu max -smp 2 -m 2G \
	-kernel "$image/kernel" -initrd "$image/initramfs" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
	-virtfs local,mount_tag=root,path=/,readonly=on,security_model=none,multidevs=remap \
	-virtfs "local,mount_tag=job,path=$job,security_model=none" </dev/null || echo "the emulator ended with status $?" >&2

cat "$job/output"
if [[ ! -s $job/status ]]; then
	echo "the job did not finish; the end of the guest's console follows" >&2
	tail -n 40 "$job/console" >&2
	exit 1
fi
exit "$(<"$job/status")"
