//! `ptslice vm setup`, against a mirror in a temporary directory.

mod hosts;

use crate::support::{mirror, ptslice, stdout_of};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Lays out stand-ins for QEMU and a kernel. $1 is QEMU's exit status.
const LAY_OUT: &str = r#"
put() { mkdir -p "$(dirname "packages/$1")"; cat > "packages/$1"; chmod 755 "packages/$1"; }
printf '#!/bin/sh\necho "build %s" >&2; exit %s\n' $1 $1 |
    put qemu-system-x86/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
put linux-binary-9/usr/lib/modules/9/vmlinuz < vmlinuz
"$PTSLICE" vm config | put linux-base-9/usr/lib/modules/9/config
: | put linux-modules-9/usr/lib/modules/9/modules.order
echo 'Depends: linux-image-9' | put linux-image-amd64/DEBIAN/control
"#;

struct Mirror(TempDir);

impl Mirror {
    fn new() -> Self {
        let mirror = Self(tempfile::tempdir().unwrap());
        fs::write(mirror.path("vmlinuz"), crate::support::kernel_header("9")).unwrap();
        mirror.publish(0);
        mirror
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn publish(&self, qemu_status: u8) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", LAY_OUT, "sh", &qemu_status.to_string()]).current_dir(&self.0);
        stdout_of(shell.env("PTSLICE", crate::support::PTSLICE));
        mirror::publish(self.0.path(), &format!("1.{qemu_status}"));
    }

    fn setup(&self) -> Command {
        let mut command = setup(&self.path("cache"));
        mirror::fetch_from(self.0.path(), command.arg("--update"));
        // A QEMU of the system's would be taken instead.
        fs::create_dir_all(self.path("bin")).unwrap();
        write_program(&self.path("bin/qemu-system-x86_64"), "exit 1");
        command.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        command
    }
}

fn setup(cache: &Path) -> Command {
    let mut command = ptslice();
    command.args(["vm", "setup"]).env("PTSLICE_CACHE", cache).env_remove("PTSLICE_QEMU");
    command
}

/// Through another process, since a descriptor that our other threads' children inherit makes it busy.
fn write_program(path: &Path, script: &str) {
    let mut shell = Command::new("sh");
    stdout_of(shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#]).arg(path).arg(script));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn assert_fails(command: &mut Command, causes: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(3), "{said}");
    assert!(causes.iter().all(|cause| said.contains(cause)), "{said}");
}

#[test]
#[ignore = "needs gpg and apt"]
fn an_update_that_does_not_load_the_plugin_leaves_the_working_qemu() {
    let mirror = Mirror::new();
    assert!(stdout_of(&mut mirror.setup()).ends_with("cache/kernel/vmlinuz\nrelease 9\n"));
    mirror.publish(1);
    assert_fails(&mut mirror.setup(), &["plugin API 7", "build 1", "The earlier qemu is kept"]);
    stdout_of(&mut Command::new(mirror.path("cache/qemu/qemu-system-x86_64")));
}

#[test]
#[ignore = "needs gpg and apt"]
fn nothing_is_taken_without_debian_s_signature() {
    let mirror = Mirror::new();
    let mut with_other_key = mirror.setup();
    with_other_key.env("PTSLICE_DEBIAN_KEYRING", mirror.path("stranger.gpg"));
    assert_fails(&mut with_other_key, &["not signed"]);

    let package = mirror.path("mirror/linux-binary-9.deb");
    let mut bytes = fs::read(&package).unwrap();
    // This is the archive member's time, which dpkg would not mind.
    bytes[30] ^= 1;
    fs::write(package, bytes).unwrap();
    assert_fails(&mut mirror.setup(), &["Hash Sum mismatch", "--kernel"]);

    // Not even if the host's apt is told to be lenient.
    fs::remove_file(mirror.path("mirror/dists/test/InRelease")).unwrap();
    fs::remove_dir_all(mirror.path("cache")).unwrap();
    let lenient = "Acquire::AllowInsecureRepositories true; APT::Get::AllowUnauthenticated true;";
    fs::write(mirror.path("apt.conf"), lenient).unwrap();
    assert_fails(mirror.setup().env("APT_CONFIG", mirror.path("apt.conf")), &["not signed"]);
    assert!(!mirror.path("cache/kernel").exists() && !mirror.path("cache/qemu").exists());
}

#[test]
#[ignore = "needs gpg and apt"]
fn a_killed_setup_leaves_nothing_half_done_and_runs_no_hook_of_the_host_s() {
    let mirror = Mirror::new();
    let hook =
        format!("APT::Update::Post-Invoke {{ \"touch {}\"; }};", mirror.path("ran").display());
    fs::write(mirror.path("apt.conf"), hook).unwrap();
    let mut command = mirror.setup();
    command.env("APT_CONFIG", mirror.path("apt.conf"));
    let killer = r#"/usr/bin/dpkg-deb "$@"; case $2 in *linux-binary*) kill -9 $PPID; esac"#;
    write_program(&mirror.path("bin/dpkg-deb"), killer);
    assert_eq!(command.output().unwrap().status.code(), None);
    assert!(!mirror.path("cache/kernel").exists());

    fs::remove_file(mirror.path("bin/dpkg-deb")).unwrap();
    assert!(stdout_of(&mut command).contains("release 9"));
    assert_eq!(fs::read_dir(mirror.path("cache/runs")).unwrap().count(), 0);
    assert!(!mirror.path("ran").exists());
}

#[test]
fn a_wrong_setting_is_named() {
    let cache = tempfile::tempdir().unwrap();
    assert_fails(setup(cache.path()).env("PTSLICE_QEMU", "false"), &["plugin API 7"]);
    assert_fails(&mut setup(Path::new("/dev/null/cache")), &["PTSLICE_CACHE"]);
}
