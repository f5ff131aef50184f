#!/usr/bin/env bash
# image.sh FOLDER: makes FOLDER/kernel and FOLDER/initramfs for a guest with Soft-RoCE and
# /dev/udmabuf. The kernel is Debian's, and is unpacked but not installed.
set -euo pipefail

series=6.12 # Debian 12's default, 6.1, has no udmabuf
# rdma_rxe asks for crc32 by name when it runs, so no dependency brings that in.
modules=(virtio_pci 9pnet_virtio 9p dummy crc32_generic ib_uverbs rdma_ucm rdma_rxe)

init=$(realpath "$(dirname "$0")/init.sh")
mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The name changes with each update, and old ones leave the archive, so the lists must be
# fresh. Lists of our own need no root.
mkdir -p lists/partial cache
apt=(-o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)")
apt-get "${apt[@]}" -qq update
package=$(apt-cache "${apt[@]}" pkgnames "linux-image-$series." | grep -E '[0-9]-amd64$' | sort -V | tail -n 1) || {
	echo "apt has no kernel of the series $series; Debian 12 and 13 have" >&2
	exit 1
}
release=${package#linux-image-}
apt-get "${apt[@]}" -qq download "$package"
dpkg-deb --extract ./*.deb debian
[[ -d debian/lib ]] || ln -s usr/lib debian/lib
depmod --basedir debian "$release"

mkdir -p root/{bin,modules,host}
install "$(command -v busybox)" root/bin/busybox
install "$init" root/init
# init loads them in the order of their names.
count=100
while read -r file; do
	count=$((count + 1))
	xz --decompress --force --stdout "$file" >"root/modules/$count-$(basename "${file%.xz}")"
done < <(modprobe --dirname debian --set-version "$release" --config /dev/null --show-depends --all "${modules[@]}" |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }')

(cd root && find . | busybox cpio -o -H newc) >"$folder/initramfs"
cp "debian/boot/vmlinuz-$release" "$folder/kernel"
