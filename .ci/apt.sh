# shellcheck shell=bash

# Installs those of the named Debian packages that are missing.
apt_install() {
    local package missing=() as_root=()
    if ! command -v dpkg-query > /dev/null; then
        echo "This system has no apt, so make sure that it has its equivalents of: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" > /dev/null
}

# What the `libipt` feature needs to build.
apt_install_libipt() {
    apt_install build-essential cmake libclang-dev
}

# The programs that tests run. Those of the second line read what `export` writes.
apt_install_for_tests() {
    apt_install binutils debian-archive-keyring e2fsprogs gpg gpg-agent iproute2 man-db xz-utils zsh fish \
        chromium diff-cover fonts-dejavu-core gdb git lcov libxml2-utils protobuf-compiler valgrind
}

apt_install_linters() {
    apt_install python3-venv shellcheck
    # Many have Node.js from elsewhere.
    command -v npm > /dev/null || apt_install npm
}
