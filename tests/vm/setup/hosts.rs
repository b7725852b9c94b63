//! Hosts other than Debian, each laid out in a temporary directory as its packages would.

use super::{Mirror, assert_fails, write_program};
use crate::support::{PTSLICE, kernel_header, ptslice, set_up, stdout_of};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

struct Host(TempDir);

impl Host {
    /// Its PATH is empty, so it has no apt.
    fn new(os_release: &str) -> Self {
        let host = Self(tempfile::Builder::new().prefix("a host's ").tempdir().unwrap());
        host.write("etc/os-release", os_release);
        fs::create_dir(host.path("bin")).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn install_qemu(&self, script: &str) {
        write_program(&self.path("bin/qemu-system-x86_64"), script);
    }

    /// As Ubuntu has it, with 9p as a module.
    fn install_kernel(&self, release: &str) {
        let config = stdout_of(ptslice().args(["vm", "config"]));
        self.write(&format!("boot/vmlinuz-{release}"), kernel_header(release));
        self.write(&format!("boot/config-{release}"), config.replace("9P_FS=y", "9P_FS=m"));
        self.write(&format!("lib/modules/{release}/modules.order"), "kernel/fs/9p/9p.ko\n");
        self.write(&format!("lib/modules/{release}/kernel/fs/9p/9p.ko.zst"), "");
    }

    fn on_it(&self, mut command: Command, line: &str) -> Command {
        command.args(line.split(' ')).current_dir(&self.0).env("PATH", self.path("bin"));
        command.env("PTSLICE_HOST_ROOT", self.0.path()).env("PTSLICE_CACHE", self.path("cache"));
        for name in ["QEMU", "DEBIAN_MIRROR", "DEBIAN_KEYRING"] {
            command.env_remove(format!("PTSLICE_{name}"));
        }
        command
    }

    fn ptslice(&self, line: &str) -> Command {
        self.on_it(ptslice(), line)
    }

    /// In a namespace without a user, even root's files obey their modes.
    fn ptslice_without_root(&self, line: &str) -> Command {
        let mut command = Command::new("/usr/bin/unshare");
        command.args(["--user", PTSLICE]);
        self.on_it(command, line)
    }

    fn release_chosen(&self) -> String {
        let report = stdout_of(&mut self.ptslice("vm setup"));
        report.rsplit(' ').next().unwrap().trim().into()
    }

    fn doctor(&self) -> String {
        String::from_utf8(self.ptslice("doctor").output().unwrap().stdout).unwrap()
    }
}

#[test]
fn a_host_without_apt_records_with_its_own_qemu_and_kernel() {
    let host = Host::new("ID=arch\n");
    let (image, release) = (set_up(&[], "kernel"), set_up(&[], "release"));
    host.install_qemu(&format!("exec '{}' \"$@\"", set_up(&[], "qemu").display()));
    fs::create_dir_all(host.path("usr/lib/modules")).unwrap();
    symlink(image.parent().unwrap(), host.path("usr/lib/modules").join(&release)).unwrap();
    stdout_of(&mut host.ptslice("record --vm -s newuname -- /bin/uname"));
    let report = stdout_of(&mut host.ptslice("decode --json"));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["windows"][0]["name"], "newuname");
    assert_eq!(report["windows"][0]["complete"], true);
    assert!(!host.path("cache/kernel").exists() && !host.path("cache/qemu").exists());

    // A saved boot that is damaged is made again.
    let saved = fs::read_dir(host.path("cache/boots")).unwrap().next().unwrap().unwrap();
    fs::File::options().write(true).open(saved.path()).unwrap().set_len(1 << 20).unwrap();
    let said = stdout_of(&mut host.ptslice("vm run -- /bin/uname -r"));
    assert_eq!(Path::new(said.trim()), release);
    assert!(saved.metadata().unwrap().len() > 1 << 20);
}

#[test]
fn each_distribution_is_told_its_own_command() {
    for (os_release, cures) in [
        ("ID=arch", ["pacman -Syu qemu-system-x86", "pacman -Syu linux"]),
        ("ID=fedora", ["has no plugins", "dnf install apt debian-keyring python3-apt"]),
        ("ID=pop\nID_LIKE=ubuntu", ["apt install debian-archive-keyring", "python-apt-common"]),
        ("ID=gentoo", ["--enable-plugins", "Linux 6.13 or later"]),
    ] {
        let host = Host::new(os_release);
        let mut record = host.ptslice("record --vm -s newuname -- uname");
        assert_fails(&mut record, &[cures[0], cures[1], "PTSLICE_QEMU", "--kernel"]);
        let doctor = host.doctor();
        assert!(cures.iter().all(|cure| doctor.contains(cure)), "{doctor}");
    }
}

/// QEMU 11.1 tells which version a plugin declares. The stand-in accepts what 10.2 would.
#[test]
fn an_older_qemu_is_probed_once_and_gets_the_plugin_of_its_version() {
    let host = Host::new("ID=ubuntu\n");
    host.install_kernel("99.1");
    let (qemu, starts) = (set_up(&[], "qemu"), host.path("starts"));
    host.install_qemu(&format!(
        r#"echo >> "{}"; case $('{}' "$@" 2>&1) in *'requires API version 5'*) exit 0; esac; exit 1"#,
        starts.display(),
        qemu.display()
    ));
    assert_eq!(host.release_chosen(), "99.1");
    assert!(host.doctor().contains("ok    QEMU"));
    assert_eq!(fs::read_to_string(starts).unwrap(), "\n\n");

    host.install_qemu("echo 'plugin interface not enabled in this build' >&2; exit 1");
    assert_fails(&mut host.ptslice("vm setup"), &["bin/qemu-system-x86_64: ", "not enabled"]);
}

#[test]
fn the_newest_kernel_that_fits_is_taken() {
    let host = Host::new("ID=arch\n");
    host.install_qemu("exit 0");
    host.install_kernel("6.12.109-lts");
    assert_fails(&mut host.ptslice("vm setup"), &["6.12.109-lts is too old", "pacman -Syu linux"]);
    for release in ["6.12.110-lts", "99.9-a", "99.10-a"] {
        host.install_kernel(release);
        assert_eq!(host.release_chosen(), release);
    }
    fs::remove_file(host.path("lib/modules/99.10-a/kernel/fs/9p/9p.ko.zst")).unwrap();
    assert_eq!(host.release_chosen(), "99.9-a");

    host.write("boot/config-99.9-a", "\nCONFIG_64BIT=y\n");
    fs::remove_file(host.path("boot/vmlinuz-6.12.110-lts")).unwrap();
    assert_fails(&mut host.ptslice("vm setup"), &["the module 9p is not installed"]);
    host.write("boot/vmlinuz-99.10-a", kernel_header("99.11-a"));
    assert_fails(&mut host.ptslice("vm setup"), &["it is 99.11-a, whose modules it lacks"]);
    fs::remove_dir_all(host.path("lib/modules/99.10-a")).unwrap();
    assert_fails(&mut host.ptslice("vm setup"), &["99.9-a lacks CONFIG_PRINTK=y", "9P_FS"]);
}

#[test]
#[ignore = "needs unshare"]
fn the_command_for_an_unreadable_kernel_cures_it() {
    let host = Host::new("ID=ubuntu\n");
    host.install_qemu("exit 0");
    host.install_kernel("99.1-generic");
    let image = host.path("boot/vmlinuz-99.1-generic");
    let set_mode = |mode| fs::set_permissions(&image, fs::Permissions::from_mode(mode)).unwrap();
    let run_the_cure = |with: &str| {
        let said = host.ptslice_without_root("vm setup").output().unwrap().stderr;
        let said = String::from_utf8(said).unwrap();
        let cure = said.lines().find_map(|line| line.strip_prefix("Copy it: ")).expect(&said);
        set_mode(0o400);
        stdout_of(Command::new("sh").args(["-c", &format!("sudo() {{ {with}; }}; {cure}")]));
        set_mode(0);
    };
    set_mode(0);
    let mut named = host.ptslice_without_root("vm run --kernel boot/vmlinuz-99.1-generic true");
    assert_fails(&mut named, &["only root can read", "sudo cat"]);
    run_the_cure("echo 'wrong password' >&2");
    run_the_cure(r#""$@""#);
    let report = stdout_of(&mut host.ptslice_without_root("vm setup"));
    assert!(report.contains("cache/host/vmlinuz-99.1-generic"), "{report}");
}

/// The host's own archive has only Debian's keys, and its suite is none of Debian's.
const HOST_ARCHIVE: &str = r#"
mkdir -p keyring/DEBIAN keyring/usr/share/keyrings own lists/partial empty
cp "$1" keyring/usr/share/keyrings/debian-archive-keyring.gpg
printf 'Package: debian-archive-keyring\nVersion: 1\nArchitecture: all\n' > keyring/DEBIAN/control
printf 'Maintainer: none\nDescription: a stand-in\n' >> keyring/DEBIAN/control
dpkg-deb --build keyring own/keys.deb > /dev/null
printf 'Filename: keys.deb\nSize: %s\nSHA256: %s\n' $(wc -c < own/keys.deb) \
    $(sha256sum < own/keys.deb | cut -c-64) | cat keyring/DEBIAN/control - > own/Packages
echo "deb [trusted=yes] copy:$PWD/own ./" > sources.list
: > status
cat > apt.conf << END
Dir::Etc::sourcelist "$PWD/sources.list"; Dir::Etc::sourceparts "$PWD/empty"; Dir::Etc::parts "$PWD/empty";
Dir::State::lists "$PWD/lists"; Dir::State::status "$PWD/status"; Dir::Cache "$PWD"; APT::Sandbox::User root;
END
APT_CONFIG=apt.conf apt-get -qq update
"#;

#[test]
#[ignore = "needs gpg and apt"]
fn a_host_with_another_s_apt_fetches_only_what_it_lacks_and_needs_no_setting() {
    let (mirror, host) = (Mirror::new(), Host::new("ID=ubuntu\n"));
    let template = format!("Suite: test\nBaseURI: file:{}/\n", mirror.path("mirror").display());
    host.write("usr/share/python-apt/templates/debian.info", template);
    host.install_qemu("exit 1");
    host.install_kernel("99.1");
    let setup_with_keys = |keys: &str| {
        let mut shell = Command::new("sh");
        stdout_of(shell.args(["-ec", HOST_ARCHIVE, "sh", keys]).current_dir(&mirror.0));
        let mut command = host.ptslice("vm setup");
        command.env("PATH", format!("{}:/usr/bin:/bin", host.path("bin").display()));
        command.env("APT_CONFIG", mirror.path("apt.conf")).env("PTSLICE_DEBIAN_SUITE", "test");
        command
    };
    assert_fails(&mut setup_with_keys("stranger.gpg"), &["not signed"]);
    fs::remove_dir_all(mirror.path("lists")).unwrap();
    let mut setup = setup_with_keys("archive.gpg");
    let report = stdout_of(&mut setup);
    assert!(report.contains("cache/qemu/") && report.ends_with("release 99.1\n"), "{report}");

    fs::remove_dir_all(host.path("lib")).unwrap();
    assert!(stdout_of(&mut setup).ends_with("cache/kernel/vmlinuz\nrelease 9\n"));
}
