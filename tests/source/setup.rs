//! `vm setup --source` for the kernel of a fixture.

use crate::mirror::{BANNER, Mirror};
use crate::stand_in::Traced;
use crate::support::{fixture, stdout_of};
use ptslice_decoder::Trace;
use serde_json::Value;
use std::fs;
use std::process::Command;

const SETUP: &str = "vm setup --source";

/// The place where the fixture's second call made its errno.
fn made(mut why: Command) -> Value {
    let answer = stdout_of(why.args(["-w", "2", "--json"]).arg(fixture("openat")));
    serde_json::from_str::<Value>(&answer).unwrap()["made"].clone()
}

/// Its stand-in lies where that place did.
fn mirror() -> (Mirror, Traced) {
    let trace = Trace::open(&fixture("openat"), &Default::default()).unwrap();
    let mut why = crate::support::ptslice();
    why.arg("why");
    let address = ptslice_text::parse_number(made(why)["address"].as_str().unwrap()).unwrap();
    let traced = Traced::at(&trace, address);
    (Mirror::new(&trace.origin().kernel.unwrap(), &traced), traced)
}

#[track_caller]
fn stderr_of(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}

#[test]
#[ignore = "needs gpg and apt"]
fn one_command_gives_the_views_their_lines_and_keeps_only_what_a_guest_can_run() {
    let (mirror, traced) = mirror();
    mirror.tree.build_module("fs/mock/mock-fs", "mock_open", "aabb");
    mirror.tree.build_module("drivers/gpu/card", "card_open", "ccdd");
    mirror.publish();
    let view = |args| {
        let mut command = mirror.ptslice(args);
        command.arg(fixture("openat"));
        command
    };
    let without = stderr_of(&mut view("show -w 2 --source"), 0);
    assert!(without.contains("`ptslice vm setup --source`"), "{without}");

    let said = stderr_of(&mut mirror.ptslice(SETUP), 0);
    let packages = mirror.files_in("../mirror").into_iter().filter(|file| file.ends_with(".deb"));
    let size = |file| mirror.path("mirror").join::<String>(file).metadata().unwrap().len();
    let download = indicatif::DecimalBytes(packages.map(size).sum());
    assert!(said.lines().next().unwrap().contains(&format!("fetching {download}")), "{said}");
    let kept = [
        "Makefile",
        "fs/body.c",
        "fs/mock/mock-fs.c",
        "include/generated/bump.h",
        "include/linux/poke.h",
        "init/main.c",
        "modules/mock_fs-aabb.ko.zst",
        "vmlinux",
    ];
    assert_eq!(mirror.files_in("source"), kept.map(|file| format!("{}/{file}", traced.build_id)));
    assert!(mirror.files_in("apt-source").is_empty() && mirror.files_in("runs").is_empty());

    let place = made(mirror.ptslice("why"));
    let expected = mirror.tree.lines_at("vmlinux", "body", place["offset"].as_u64().unwrap());
    let line = |line: &Value| {
        let [file, text] = ["file", "text"].map(|key| line[key].as_str().unwrap());
        format!("{file}:{} {text}", line["line"])
    };
    assert_eq!(place["source"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(), expected);
    for (args, shown) in [
        ("show -w 2 --source", "count += by * BUMP;"),
        ("diff -w 1 -w 2 --json", "fs/body.c"),
        ("export --format callgrind -o -", "fs/body.c"),
        ("export --format lcov -o -", &format!("source/{}/fs/body.c", traced.build_id)),
    ] {
        let has_lines = |command: &mut Command| {
            String::from_utf8(command.output().unwrap().stdout).unwrap().contains(shown)
        };
        assert!(has_lines(&mut view(args)), "{args}");
        assert!(!has_lines(view(args).env("PTSLICE_IGNORE_SOURCE", "1")), "{args}");
    }

    // The second time needs no mirror.
    fs::remove_dir_all(mirror.path("mirror")).unwrap();
    let vmlinux = mirror.path(&format!("cache/source/{}/vmlinux", traced.build_id));
    let report = stdout_of(&mut mirror.ptslice(SETUP));
    assert!(report.contains(&format!("vmlinux {}\n", vmlinux.display())), "{report}");

    // A directory's name is not taken for the build id.
    let mut other = traced;
    other.build_id = "0123".into();
    mirror.tree.build_vmlinux(&other);
    fs::copy(mirror.path("tree/vmlinux"), vmlinux).unwrap();
    assert_eq!(made(mirror.ptslice("why"))["source"], serde_json::json!([]));
    assert!(stderr_of(&mut view("why -w 2"), 0).contains("another build"));
}

#[test]
#[ignore = "needs gpg and apt"]
fn a_fetch_that_fails_or_is_killed_leaves_nothing_half_made() {
    let (mirror, mut traced) = mirror();
    mirror.publish();
    let fails = |command: &mut Command, causes: &[&str]| {
        let said = stderr_of(command, 3);
        assert!(causes.iter().all(|cause| said.contains(cause)), "{said}");
        assert!(mirror.files_in("source").is_empty() && mirror.files_in("runs").is_empty());
    };
    // xz runs when the vmlinux is unpacked already.
    let with_xz = |script: &str| {
        let mut shell = Command::new("sh");
        let write = r#"mkdir -p "$0"; printf '#!/bin/sh\n%s\n' "$1" > "$0/xz"; chmod +x "$0/xz""#;
        stdout_of(shell.args(["-c", write]).arg(mirror.path("bin")).arg(script));
        let mut command = mirror.ptslice(SETUP);
        command.env("PATH", format!("{}:/usr/bin:/bin", mirror.path("bin").display()));
        command
    };

    mirror.install_kernel("#1 SMP Debian 0.9");
    fails(&mut mirror.ptslice(SETUP), &["the mirror lacks", "--update --source"]);
    mirror.install_kernel("#1 SMP Fedora");
    fails(&mut mirror.ptslice(SETUP), &["no kernel of Debian's"]);
    mirror.install_kernel(BANNER);
    fails(&mut with_xz(r#"/usr/bin/xz "$@"; echo corrupt >&2; exit 1"#), &["xz", "corrupt"]);

    let package = mirror.path(&format!("mirror/linux-headers-{}.deb", mirror.release));
    let whole = fs::read(&package).unwrap();
    fs::write(&package, &whole[..whole.len() / 2]).unwrap();
    fails(&mut mirror.ptslice(SETUP), &["mismatch"]);
    fs::write(&package, whole).unwrap();

    assert_eq!(with_xz("kill -9 $PPID").output().unwrap().status.code(), None);
    assert!(mirror.files_in("source").is_empty() && !mirror.files_in("runs").is_empty());
    stdout_of(&mut mirror.ptslice(SETUP));
    assert!(mirror.files_in("runs").is_empty());
    assert_ne!(made(mirror.ptslice("why"))["source"], serde_json::json!([]));

    // The same release and version, built again.
    fs::remove_dir_all(mirror.path("cache/source")).unwrap();
    traced.build_id = "0123".into();
    mirror.tree.build_vmlinux(&traced);
    mirror.install_kernel(BANNER);
    fails(&mut mirror.ptslice(SETUP), &["another build", "0123"]);
}
