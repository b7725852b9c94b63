//! A signed Debian mirror of stand-in packages, with the one suite `test`.

use super::stdout_of;
use std::path::Path;
use std::process::Command;

/// $1 is the packages' version. A package's own DEBIAN/control may give it more fields.
const PUBLISH: &str = r#"
export GNUPGHOME=$PWD/keys
if ! [ -d keys ]; then
    mkdir -m 700 keys
    for name in archive stranger; do
        gpg -q --batch --passphrase '' --quick-generate-key $name ed25519 sign never
        gpg --export $name > $name.gpg
    done
fi
rm -rf mirror; mkdir -p mirror/dists/test/main/binary-amd64
for package in $(ls packages); do
    control=packages/$package/DEBIAN/control
    mkdir -p packages/$package/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: amd64\n' $package "$1" >> $control
    printf 'Maintainer: none\nDescription: a stand-in\n' >> $control
    dpkg-deb -Zgzip --build packages/$package mirror/$package.deb > /dev/null
    cat $control
    printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $package.deb \
        $(wc -c < mirror/$package.deb) $(sha256sum < mirror/$package.deb | cut -c-64)
done > mirror/dists/test/main/binary-amd64/Packages
rm -r packages
cd mirror/dists/test; list=main/binary-amd64/Packages
printf 'Suite: test\nDate: %s\nComponents: main\nArchitectures: amd64\nSHA256:\n %s %s %s\n' \
    "$(date -Ru)" $(sha256sum < $list | cut -c-64) $(wc -c < $list) $list > Release
gpg -q -u archive --clearsign -o InRelease Release
gpgconf --kill gpg-agent
"#;

/// Turns the trees in DIRECTORY/packages into DIRECTORY/mirror. archive.gpg beside it has the key
/// that signs it, and stranger.gpg another.
pub fn publish(directory: &Path, version: &str) {
    stdout_of(Command::new("sh").args(["-ec", PUBLISH, "sh", version]).current_dir(directory));
}

/// Lets a command fetch from the mirror that was published in a directory.
pub fn fetch_from(directory: &Path, command: &mut Command) {
    command.env("PTSLICE_DEBIAN_SUITE", "test");
    command.env("PTSLICE_DEBIAN_MIRROR", format!("file:{}", directory.join("mirror").display()));
    command.env("PTSLICE_DEBIAN_KEYRING", directory.join("archive.gpg"));
}
