#!/bin/bash
# Builds ptslice_VERSION_amd64.deb, with libipt, in the directory that is given or in target/.
# PTSLICE names a program that is already built with that feature.
set -euo pipefail
out=$(realpath "${1:-$(dirname "$0")/../target}")
program=${PTSLICE:+$(realpath "$PTSLICE")}
cd "$(dirname "$0")/.."
source .ci/apt.sh
umask 022

apt_install_libipt
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/ptslice
share=$root/usr/share
if [[ -z $program ]]; then
    cargo build --locked --release --features libipt
    program=${CARGO_TARGET_DIR:-target}/release/ptslice
fi
install -Ds "$program" "$root/usr/bin/ptslice"
version=$("$program" --version | cut -d ' ' -f 2)

"$program" man -o "$share/man/man1"
gzip -9n "$share"/man/man1/*
completion() { "$program" completions "$1" | install -Dm644 /dev/stdin "$share/$2"; }
completion bash bash-completion/completions/ptslice
completion zsh zsh/vendor-completions/_ptslice
completion fish fish/vendor_completions.d/ptslice.fish
"$program" vm config | install -Dm644 /dev/stdin "$share/ptslice/ptslice.config"

install -Dm644 -t "$share/doc/ptslice" docs/*.md
{
    echo "ptslice is under the MIT licence below or, at your option, /usr/share/common-licenses/Apache-2.0."
    echo "The licences of the libraries that are linked into it are in third-party.gz."
    echo
    cat LICENSE-MIT
} > "$share/doc/ptslice/copyright"
cargo tree --locked --features libipt --edges normal,no-proc-macro --prefix none --format '{p}' |
    awk '!/^ptslice/ { print $1 "-" substr($2, 2) }' | sort -u |
    while read -r crate; do
        echo "==== $crate"
        find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate" -maxdepth 3 -type f -iname 'licen[cs]e*' -exec cat {} +
    done | gzip -9n > "$share/doc/ptslice/third-party.gz"

touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/ptslice" 2> /dev/null)
install -Dm644 /dev/stdin "$root/DEBIAN/control" << CONTROL
Package: ptslice
Version: $version
Architecture: amd64
Maintainer: ${DEBFULLNAME:-The ptslice authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: ${depends#*=}
Recommends: debian-archive-keyring
Section: devel
Priority: optional
Description: trace, explain and count single system calls
 ptslice records the instructions of single system calls with Intel PT, or in
 an emulated guest on machines without it, and reports on each call.
CONTROL
mkdir -p "$out"
dpkg-deb --root-owner-group --build "$root" "$out"
