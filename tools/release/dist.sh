#!/usr/bin/env bash
# Usage: dist.sh FOLDER, in the repository's root and after make build. Packs a release into FOLDER.
set -euo pipefail

version=$(go version -m bin/halyard | awk '$1 == "mod" { print $3 }' | tr -d '()')
name=halyard-$version-linux-$(go env GOARCH)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name

make install PREFIX="$root" DESTDIR=
mkdir -p "$root"/share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/halyard} "$root/src"
for program in devinfo halyard; do
	bin/$program completion bash >"$root/share/bash-completion/completions/$program"
	bin/$program completion zsh >"$root/share/zsh/site-functions/_$program"
	bin/$program completion fish >"$root/share/fish/vendor_completions.d/$program.fish"
done
cp -r ./*.md docs examples "$root/share/doc/halyard"
cp -r --parents device/maca/shim/{Makefile,shim.c} internal/binding/gpu/api.h plugins/nixl/{Makefile,src} "$root/src"
(cd "$root" && find . -type f | LC_ALL=C sort | xargs sha256sum >../SHA256SUMS && mv ../SHA256SUMS .)

mkdir -p "$1"
tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner -czf "$1/$name.tar.gz" "$name"
(cd "$1" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$1/$name.tar.gz"
