//! A signed Debian mirror in a temporary directory, and a cache that has its kernel.

use crate::stand_in::{Traced, Tree};
use crate::support::{kernel_header, ptslice, stdout_of};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// Packs the built `tree` as Debian does. $1 is the release and $2 the series.
const PUBLISH: &str = r#"
export GNUPGHOME=$PWD/keys
mkdir -m 700 keys
gpg -q --batch --passphrase '' --quick-generate-key archive ed25519 sign never
gpg --export archive > archive.gpg
debug=linux-image-$1-dbg/usr/lib/debug/lib/modules/$1 source=linux-source-$2/usr/src
headers=linux-headers-$1/usr/src/linux-headers-$1
mkdir -p $debug/kernel $source $headers/include mirror/dists/test/main/binary-amd64
cp tree/vmlinux $debug
(cd tree; find . -name '*.ko' -exec cp --parents {} ../$debug/kernel \;)
tar -cJf $source/linux-source-$2.tar.xz --exclude={vmlinux,'*.ko',generated} \
    --transform "s/^tree/linux-source-$2/" tree
cp -r tree/include/generated $headers/include
echo 'include elsewhere' > $headers/Makefile
for package in linux-*; do
    mkdir $package/DEBIAN
    printf 'Package: %s\nVersion: 1~bpo+1\nArchitecture: amd64\n' $package > $package/DEBIAN/control
    printf 'Maintainer: none\nDescription: a stand-in\n' >> $package/DEBIAN/control
    dpkg-deb -Zgzip --build $package mirror/$package.deb > /dev/null
    cat $package/DEBIAN/control
    printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $package.deb \
        $(wc -c < mirror/$package.deb) $(sha256sum < mirror/$package.deb | cut -c-64)
done > mirror/dists/test/main/binary-amd64/Packages
cd mirror/dists/test; list=main/binary-amd64/Packages
printf 'Suite: test\nDate: %s\nComponents: main\nArchitectures: amd64\nSHA256:\n %s %s %s\n' \
    "$(date -Ru)" $(sha256sum < $list | cut -c-64) $(wc -c < $list) $list > Release
gpg -q -u archive --clearsign -o InRelease Release
gpgconf --kill gpg-agent
"#;

pub const BANNER: &str = "#1 SMP Debian 1~bpo+1";

pub struct Mirror {
    directory: TempDir,
    pub release: String,
    pub tree: Tree,
}

impl Mirror {
    /// Modules can be built in its tree until it is published.
    pub fn new(release: &str, traced: &Traced) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let tree = Tree::new(&directory.path().join("tree"), release);
        tree.build_vmlinux(traced);
        let mirror = Self { directory, release: release.into(), tree };
        fs::create_dir_all(mirror.path("cache/qemu")).unwrap();
        fs::write(mirror.path("cache/qemu/qemu-system-x86_64"), "").unwrap();
        mirror.install_kernel(BANNER);
        mirror
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Makes the cache's kernel a bzImage of the tree's vmlinux.
    pub fn install_kernel(&self, banner: &str) {
        const SETUP_SECTORS: usize = 0x1f1;
        let mut image = kernel_header(&format!("{} {banner}", self.release));
        image[SETUP_SECTORS] = 1;
        image.resize(2 * 512, 0);
        let vmlinux = fs::read(self.path("tree/vmlinux")).unwrap();
        image.extend(zstd::encode_all(&*vmlinux, 1).unwrap());
        fs::create_dir_all(self.path("cache/kernel")).unwrap();
        fs::write(self.path("cache/kernel/vmlinuz"), image).unwrap();
    }

    pub fn publish(&self) {
        let series = self.release.split('.').take(2).collect::<Vec<_>>().join(".");
        let mut shell = Command::new("bash");
        shell.args(["-ec", PUBLISH, "bash", &self.release, &series]);
        stdout_of(shell.current_dir(&self.directory));
    }

    /// A command that uses this cache and this mirror.
    pub fn ptslice(&self, args: &str) -> Command {
        let mut command = ptslice();
        command.args(args.split(' ')).env("PTSLICE_CACHE", self.path("cache"));
        command.env_remove("PTSLICE_QEMU").env_remove("PTSLICE_IGNORE_SOURCE");
        command.env("PTSLICE_DEBIAN_SUITE", "test");
        command.env("PTSLICE_DEBIAN_MIRROR", format!("file:{}", self.path("mirror").display()));
        command.env("PTSLICE_DEBIAN_KEYRING", self.path("archive.gpg"));
        command
    }

    /// The files below a directory of the cache, in order.
    pub fn files_in(&self, directory: &str) -> Vec<String> {
        let mut find = Command::new("find");
        find.arg(self.path("cache").join(directory)).args(["-type", "f", "-printf", "%P\n"]);
        let listed = String::from_utf8(find.output().unwrap().stdout).unwrap();
        let mut files: Vec<_> = listed.lines().map(String::from).collect();
        files.sort();
        files
    }
}
