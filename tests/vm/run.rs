//! `ptslice vm run` stands in for its command: the same streams, arguments, signals and status.

use crate::support::{ptslice, stdout_of};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::Duration;

fn in_guest(flags: &[&str], script: &str) -> Command {
    let mut command = ptslice();
    command.args(["vm", "run"]).args(flags).args(["--", "sh", "-c", script]).stdin(Stdio::null());
    command
}

/// Returns once the script has printed its first line.
fn started(script: &str) -> (Child, BufReader<ChildStdout>) {
    let mut child = in_guest(&[], script).process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    assert!(stdout.read_line(&mut String::new()).unwrap() > 0);
    (child, stdout)
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn megabytes_of_any_bytes_pass_through_each_stream() {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<_> = (0..3_000_000).map(|_| random.u8(..)).collect();
    let mut input = tempfile::NamedTempFile::new().unwrap();
    input.write_all(&bytes).unwrap();
    let mut command = in_guest(&[], "tee /dev/stderr; exit 42");
    let output = command.stdin(input.reopen().unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(42));
    assert!(output.stdout == bytes && output.stderr == bytes);
}

#[test]
fn arguments_environment_and_directory_need_not_be_text() {
    let odd = OsStr::from_bytes(b"a \xff,'\"\n$x");
    let place = tempfile::tempdir().unwrap();
    let directory = place.path().canonicalize().unwrap().join(odd);
    fs::create_dir(&directory).unwrap();
    let mut command = in_guest(&[], r#"printf '%s|' "$0" "$@" "$ODD" "$(pwd -P)""#);
    command.args([odd, "".as_ref(), "--cpus".as_ref()]).env("ODD", odd).current_dir(&directory);
    let expected = [odd, "".as_ref(), "--cpus".as_ref(), odd, directory.as_os_str(), "".as_ref()];
    assert_eq!(
        OsStr::from_bytes(&command.output().unwrap().stdout),
        expected.join(OsStr::new("|"))
    );
}

#[test]
fn output_to_one_file_keeps_its_order_and_a_fatal_signal_shows_in_the_status() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let shared = file.reopen().unwrap();
    let script = "for i in $(seq 50); do echo $i; echo $i >&2; done; sleep 999 & kill -9 $$";
    let status = in_guest(&[], script).stdout(shared.try_clone().unwrap()).stderr(shared).status();
    assert_eq!(status.unwrap().code(), Some(128 + 9));
    let expected: String = (1..=50).map(|i| format!("{i}\n{i}\n")).collect();
    assert_eq!(fs::read_to_string(file).unwrap(), expected);
}

#[test]
fn a_missing_command_is_named() {
    let output = ptslice().args(["vm", "run", "no-such-program"]).output().unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(stderr(&output).contains("can't run no-such-program"));
}

#[test]
fn a_closed_pipe_ends_the_command_as_it_would_on_the_host() {
    let (mut child, stdout) = started("exec yes");
    drop(stdout);
    assert_eq!(child.wait().unwrap().code(), Some(128 + 13));
}

#[test]
fn output_that_is_lost_is_an_error() {
    let output = in_guest(&[], "echo").stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("No space left"));
}

#[test]
fn signals_reach_the_command_which_may_finish_its_work() {
    let script =
        "trap 'echo usr2' USR2; trap 'echo int; exit 7' INT; echo; while :; do sleep .1; done";
    let (mut child, mut stdout) = started(script);
    let mut said = String::new();
    kill(pid(&child), Signal::SIGUSR2).unwrap();
    stdout.read_line(&mut said).unwrap();
    killpg(pid(&child), Signal::SIGINT).unwrap();
    stdout.read_to_string(&mut said).unwrap();
    assert_eq!((&*said, child.wait().unwrap().code()), ("usr2\nint\n", Some(7)));
}

#[test]
fn repeated_ctrl_c_ends_a_command_that_ignores_it() {
    let (mut child, _stdout) = started("trap '' INT; echo; sleep 9999");
    while child.try_wait().unwrap().is_none() {
        kill(pid(&child), Signal::SIGINT).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn qemu_does_not_outlive_a_killed_ptslice() {
    let (mut child, _stdout) = started("echo; sleep 9999");
    let state_and_parent = |process: &str| {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(String::from);
        fields.next().zip(fields.next())
    };
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let mut processes = processes.filter_map(|name| name.into_string().ok());
    let is_ours = |(_, parent): (String, String)| parent == child.id().to_string();
    let qemu = processes.find(|process| state_and_parent(process).is_some_and(is_ours)).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let has_ended = |_| {
        std::thread::sleep(Duration::from_millis(50));
        state_and_parent(&qemu).is_none_or(|(state, _)| state == "Z")
    };
    assert!((0..400).any(has_ended));
}

#[test]
fn a_terminal_on_the_host_is_one_in_the_guest() {
    let size = nix::pty::Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(b"typed\n\x04").unwrap();
    let mut command = in_guest(&[], "exec >&2; test -t 0 && stty size && cat");
    command.stdin(terminal.slave.try_clone().unwrap());
    let output = command.stdout(terminal.slave).output().unwrap();
    assert_eq!(stderr(&output), "31 97\ntyped\n");
}

#[test]
fn only_what_was_asked_for_reaches_the_host() {
    let place = tempfile::tempdir().unwrap();
    let path = |name: &str| place.path().join(name);
    fs::create_dir(path("folder")).unwrap();
    for name in ["edited", "removed", "folder/file", "untouched"] {
        fs::write(path(name), "host").unwrap();
        fs::set_permissions(path(name), fs::Permissions::from_mode(0o644)).unwrap();
    }
    let script = "set -e; echo guest >> edited; rm removed; mv folder moved; cat edited moved/file
        echo new > new; mkdir -p out/sub; echo 1 > out/sub/a; ln -s edited out/link; echo 2 > file";
    let outputs = ["-o", "out", "-o", "file", "-o", "untouched", "-o", "never"];
    assert_eq!(stdout_of(in_guest(&outputs, script).current_dir(&place)), "hostguest\nhost");
    let mut list = Command::new("sh");
    list.args(["-c", "find . ! -type d -printf '%P %m ' -exec cat {} ';' -printf '\\n' | sort"]);
    let expected = "edited 644 host\nfile 600 2\nfolder/file 644 host\nout/sub/a 600 1\n\
                    removed 644 host\nuntouched 644 host\n";
    assert_eq!(stdout_of(list.current_dir(&place)).trim_start(), expected);
}

#[test]
fn a_run_may_live_in_the_host_s_shared_memory() {
    let place = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::write(place.path().join("in"), "host").unwrap();
    stdout_of(in_guest(&["-o", "out"], "cp in out").current_dir(&place));
    assert_eq!(fs::read_to_string(place.path().join("out")).unwrap(), "host");
}

#[test]
fn a_panic_shows_the_console() {
    let output = in_guest(&[], "echo c > /proc/sysrq-trigger").output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(stderr(&output).contains("Kernel panic - not syncing: sysrq"), "{}", stderr(&output));
}

#[test]
fn a_hang_shows_the_console_and_a_quiet_command_is_no_hang() {
    // The shape's first boot may take longer than this timeout.
    stdout_of(&mut in_guest(&[], ""));
    let script =
        "sleep 8; echo awake; echo '<0>last words' > /dev/kmsg; echo freeze > /sys/power/state";
    let output = in_guest(&["--hang-timeout", "6"], script).output().unwrap();
    let said = stderr(&output);
    assert_eq!((output.status.code(), &*output.stdout), (Some(3), &b"awake\n"[..]), "{said}");
    assert!(said.contains("the guest hangs") && said.contains("last words"), "{said}");
}
