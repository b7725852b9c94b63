//! A signed Debian mirror in a temporary directory, and a cache that has its kernel.

use crate::stand_in::{Traced, Tree};
use crate::support::{kernel_header, mirror, ptslice, stdout_of};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// Lays the built `tree` out as Debian's packages do. $1 is the release and $2 the series.
const LAY_OUT: &str = r#"
debug=packages/linux-image-$1-dbg/usr/lib/debug/lib/modules/$1
source=packages/linux-source-$2/usr/src
headers=packages/linux-headers-$1/usr/src/linux-headers-$1
mkdir -p $debug/kernel $source $headers/include
cp tree/vmlinux $debug
(cd tree; find . -name '*.ko' -exec cp --parents {} ../$debug/kernel \;)
tar -cJf $source/linux-source-$2.tar.xz --exclude={vmlinux,'*.ko',generated} \
    --transform "s/^tree/linux-source-$2/" tree
cp -r tree/include/generated $headers/include
echo 'include elsewhere' > $headers/Makefile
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
        shell.args(["-ec", LAY_OUT, "bash", &self.release, &series]);
        stdout_of(shell.current_dir(&self.directory));
        mirror::publish(self.directory.path(), "1~bpo+1");
    }

    /// A command that uses this cache and this mirror.
    pub fn ptslice(&self, args: &str) -> Command {
        let mut command = ptslice();
        command.args(args.split(' ')).env("PTSLICE_CACHE", self.path("cache"));
        command.env_remove("PTSLICE_QEMU").env_remove("PTSLICE_IGNORE_SOURCE");
        mirror::fetch_from(self.directory.path(), &mut command);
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
