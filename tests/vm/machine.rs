//! The guest as a machine: its hardware, its kernel and its modules.

use crate::support::{Guest, GuestRun, ptslice, rt_kernel, stdout_of};
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

static USUAL: LazyLock<GuestRun> = LazyLock::new(|| {
    Guest::new().run(
        r#"
        step interfaces sh -c 'cd /sys/class/net; grep -H "" */flags'
        step memory stat -f -c %T /dev/shm
        step random od -An -N16 -x /dev/urandom
        step load sh -ec 'modprobe vfat; modprobe dummy numdummies=2; ls /sys/class/net; cut -d" " -f1 /proc/modules'
        step remove sh -ec 'rmmod vfat; modprobe -r fat; ! grep fat /proc/modules'
        step autoload sh -ec 'mkdir /dev/b; mount -t binfmt_misc none /dev/b; cat /dev/b/status'
        step unknown modprobe no-such-module
        echo '<4>WARNING: at a test' > /dev/kmsg
        step nested ptslice vm run true
        "#,
    )
});

#[test]
fn there_is_only_the_loopback_interface_and_it_is_up() {
    assert_eq!(USUAL.step("interfaces").ok().stdout, "lo/flags:0x9\n");
}

#[test]
fn shared_memory_is_a_plain_tmpfs() {
    assert_eq!(USUAL.step("memory").ok().stdout, "tmpfs\n");
}

#[test]
fn a_resumed_guest_has_the_present_time_and_new_random_numbers() {
    let earlier = USUAL.step("random").ok().stdout;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let run = Guest::new().run("date +%s; step random od -An -N16 -x /dev/urandom");
    assert!((before..=now()).contains(&run.stdout.trim().parse().unwrap()));
    assert_ne!(run.step("random").stdout, earlier);
}

#[test]
fn modules_load_with_their_dependencies_and_parameters() {
    let loaded = USUAL.step("load").ok().stdout;
    assert!(loaded.starts_with("dummy0\ndummy1\nlo\ndummy\nvfat\nfat\n"), "{loaded}");
    USUAL.step("remove").ok();
    assert!(USUAL.step("unknown").stderr.contains("there is no module no-such-module"));
}

#[test]
fn the_kernel_loads_modules_by_their_aliases() {
    assert_eq!(USUAL.step("autoload").ok().stdout, "enabled\n");
}

#[test]
fn a_kernel_warning_is_passed_on_and_the_whole_console_on_request() {
    assert!(USUAL.stderr.contains("WARNING: at a test"), "{}", USUAL.stderr);
    let run = Guest::new().flags(["--console"]).run("echo '<7>a detail' > /dev/kmsg; sleep .2");
    assert!(run.stderr.contains("] a detail\n"), "{}", run.stderr);
}

#[test]
fn a_lone_copy_of_debian_s_image_finds_its_modules() {
    let guest = Guest::new();
    fs::copy(crate::support::set_up(&[], "kernel"), guest.directory().join("bzImage")).unwrap();
    guest.flags(["--kernel", "bzImage"]).run("modprobe dummy");
}

#[test]
fn a_guest_starts_no_guest() {
    assert!(USUAL.step("nested").stderr.contains("a guest already"));
}

#[test]
fn another_kernel_boots_on_the_hardware_that_was_asked_for() {
    let place = tempfile::tempdir().unwrap();
    let (content, image) = (place.path().join("content"), place.path().join("a,disk"));
    fs::create_dir(&content).unwrap();
    fs::write(content.join("hello"), "from the disk\n").unwrap();
    File::create(&image).unwrap().set_len(8 << 20).unwrap();
    stdout_of(Command::new("/sbin/mkfs.ext4").arg("-d").args([&content, &image]));
    let before = fs::read(&image).unwrap();
    let guest = Guest::new()
        .flags(["--fresh-boot", "--cpus", "2", "--cpu", "Broadwell-v4", "--memory", "700"])
        .flags(["--append", "mitigations=off", "--append", "console=tty0"])
        .flags([Path::new("--kernel"), rt_kernel(), Path::new("--disk"), &image]);
    let run = guest.run(
        "uname -r | grep -o rt-amd64; grep -c Broadwell /proc/cpuinfo
        cat /sys/devices/system/cpu/vulnerabilities/meltdown /mnt/disk/hello
        echo /sys/bus/event_source/devices/intel_p*; grep -c 'MemTotal: *6..... kB' /proc/meminfo
        echo changed > /mnt/disk/hello; sync /mnt/disk/hello",
    );
    let expected =
        "rt-amd64\n2\nVulnerable\nfrom the disk\n/sys/bus/event_source/devices/intel_pt\n1\n";
    assert_eq!(run.stdout, expected);
    assert!(fs::read(&image).unwrap() == before);
}

/// What `vm run` says when it refuses these flags.
#[track_caller]
fn refusal(directory: &Path, flags: &[&str]) -> String {
    let mut command = ptslice();
    let output =
        command.args(["vm", "run"]).args(flags).arg("true").current_dir(directory).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_build_tree_is_told_which_options_it_lacks() {
    let tree = tempfile::tempdir().unwrap();
    let refusal = |flags: &[&str]| refusal(tree.path(), flags);
    assert!(refusal(&["--kernel", "."]).contains("run `make`"));

    fs::create_dir_all(tree.path().join("arch/x86/boot")).unwrap();
    fs::write(tree.path().join("arch/x86/boot/bzImage"), crate::support::kernel_header("7.0"))
        .unwrap();
    let config = stdout_of(ptslice().args(["vm", "config"]));
    let config = config.replace("CONFIG_9P_FS=y", "").replace("CONFIG_SMP=y", "");
    fs::write(tree.path().join(".config"), config).unwrap();
    assert!(refusal(&["--kernel", "."]).contains(".config lacks CONFIG_9P_FS=y\n"));
    let said = refusal(&["--kernel", "arch/x86/boot/bzImage", "--cpus", "2"]);
    assert!(said.contains("lacks CONFIG_9P_FS=y CONFIG_SMP=y\n") && said.contains("vm config"));
}

#[test]
fn a_wrong_flag_is_named() {
    let place = tempfile::tempdir().unwrap();
    fs::write(place.path().join("empty"), "").unwrap();
    for (flags, cause) in [
        (["--kernel", "missing"], "can't boot missing: No such file"),
        (["--kernel", "empty"], "not a bzImage"),
        (["--kernel", "/bin/sh"], "it is an ELF file"),
        (["--disk", "missing"], "can't use missing as a disk"),
        (["--disk", "empty"], "no known file system"),
        (["--output", "missing/out"], "can't write missing/out"),
        (["--steady", "--cpus=2"], "--steady needs one CPU"),
        (["--cpu", "Abacus"], "Abacus"),
        (["--softpt", "warp=9"], "warp"),
    ] {
        let said = refusal(place.path(), &flags);
        assert!(said.contains(cause), "{flags:?}: {said}");
    }
}
