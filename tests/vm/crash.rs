//! A guest that crashes or hangs leaves a recording that reaches that moment.

use crate::support::{ExecutionLog, patched_module, perf, ptslice, stdout_of, workload};
use iced_x86::{Instruction, Register};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ptslice_analysis::Recording;
use ptslice_analysis::values::{Event, Registers, Values};
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

/// `xor %eax,%eax; mov (%rax),%eax`
const READ_NULL: &[u8] = b"\x31\xc0\x8b\x00";
/// `cli; jmp .`
const SPIN: &[u8] = b"\xfa\xeb\xfe";
/// Writes the line `~` to the serial port, with interrupts off.
const SAY_HUNG: &[u8] = b"\xfa\x66\xba\xf8\x03\xb0~\xee\xb0\n\xee";

/// Makes four calls of uname. The recorder has time to drain the first two, and not the others.
const FOUR_CALLS: &str =
    "last=$(($(nproc) - 1)); both() { taskset -c 0 uname; taskset -c $last uname; }
    both > /dev/null; sleep .6; both > /dev/null";

/// Waits until the recorder has read what came before, judged it a round later, and told the host.
const AWAIT_ROUNDS: &str = "for round in 1 2 3 4; do size=$(stat -c %s o/data)
    while [ $(stat -c %s o/data) = $size ]; do sleep .1; done; done";

/// A directory with `bad.ko`, in which the recording `o` is made.
struct Scene {
    directory: TempDir,
    /// Where the module's init function has the harmful code.
    offset: u64,
}

impl Scene {
    fn with_module(code: &[u8]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let offset = patched_module(&directory.path().join("bad.ko"), code);
        Self { directory, offset }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn ptslice(&self, arguments: &str) -> Command {
        let mut command = ptslice();
        command.args(arguments.split(' ')).current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    fn record(&self, flags: &str, script: &str) -> Command {
        let mut command = self.ptslice(&format!("record --vm --no-report -o o {flags} -- sh -c"));
        command.arg(format!("{FOUR_CALLS}; {script}"));
        command
    }

    #[track_caller]
    fn assert_ended(&self, output: &Output, status: i32, reason: &str) {
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{said}");
        let crash = fs::read_to_string(self.path("o/crash.txt")).expect(&said);
        assert_eq!(crash.lines().next(), Some(reason));
    }

    /// Checks that there are four whole calls of uname, and one more window that ends in the crash.
    #[track_caller]
    fn crashed_window(&self, trace: &str) -> Value {
        let report = stdout_of(&mut self.ptslice(&format!("decode --json --incomplete {trace}")));
        let report: Value = serde_json::from_str(&report).unwrap();
        let windows = report["windows"].as_array().unwrap();
        let (whole, cut): (Vec<_>, Vec<_>) = windows.iter().partition(|w| w["complete"] == true);
        assert!(whole.iter().all(|window| window["name"] == "newuname"), "{whole:?}");
        assert_eq!((whole.len(), cut.len()), (4, 1), "{windows:?}");
        assert!(cut[0]["problems"].to_string().contains(r#""crash""#), "{}", cut[0]);
        cut[0].clone()
    }

    fn assert_console_names_the_fault(&self) {
        let console = fs::read_to_string(self.path("o/crash.txt")).unwrap();
        assert!(console.contains("BUG: kernel NULL pointer dereference"), "{console}");
        assert!(console.contains(&format!("+{:#x}/", self.offset + 2)), "{console}");
    }

    /// The instruction with which a window's values end, which must not have retired.
    fn last_unfinished(&self, trace: &str, window: &Value) -> (Instruction, Registers) {
        let recording = Recording::open(&self.path(trace)).unwrap();
        let values = Values::of(&recording.trace).unwrap().unwrap();
        let mut last = None;
        let replay = |window, steps| {
            let mut replay = values.replay(&window, &steps);
            while let Some(event) = replay.advance()? {
                let executed = replay.current();
                match event {
                    Event::Unfinished => last = Some((executed.instruction, executed.before)),
                    Event::Instruction => last = None,
                    Event::Step(_) => {}
                }
            }
            Ok(())
        };
        recording.replay(&[window["id"].as_u64().unwrap()], replay).unwrap();
        last.expect("the last instruction faulted")
    }

    /// The last instructions that `show` prints for a window.
    fn last_instructions(&self, trace: &str, window: &Value) -> String {
        let shown =
            stdout_of(&mut self.ptslice(&format!("show --insns -w {} {trace}", window["id"])));
        let lines: Vec<_> = shown.lines().collect();
        lines[lines.len().saturating_sub(12)..].join("\n")
    }
}

#[test]
fn a_panic_keeps_every_instruction_and_show_ends_at_the_fault() {
    let scene = Scene::with_module(READ_NULL);
    let flags = "--cpus 2 --values --execution-log log -s newuname,init_module,getpgid";
    let unseen = workload("unseen");
    let script =
        format!("{} refuse 2; {AWAIT_ROUNDS}; taskset -c 1 /sbin/insmod bad.ko", unseen.display());
    let output = scene.record(flags, &script).output().unwrap();
    scene.assert_ended(&output, 3, "the guest's kernel panicked");
    scene.assert_console_names_the_fault();
    ExecutionLog::read(&scene.path("log"))
        .assert_equals(&stdout_of(&mut scene.ptslice("dump --ips o")));

    let report = stdout_of(&mut scene.ptslice("decode --json o"));
    assert!(report.contains("2 calls of getpgid with EPERM: seccomp"), "{report}");

    stdout_of(&mut scene.ptslice("pack o -o o.ptpack"));
    for trace in ["o", "o.ptpack"] {
        let window = scene.crashed_window(trace);
        assert_eq!(window["name"], "init_module");
        let end = scene.last_instructions(trace, &window);
        assert!(end.contains("mov (%rax),%eax") && end.contains("init_module"), "{end}");
        let (instruction, registers) = scene.last_unfinished(trace, &window);
        assert_eq!((instruction.memory_base(), registers.general[0]), (Register::RAX, 0));
    }

    let mut script = Command::new(perf());
    script.args(["script", "--itrace=c", "-F", "ip,sym", "-i"]).arg(scene.path("o"));
    let calls = stdout_of(&mut script);
    assert!(calls.contains("do_one_initcall") && calls.contains("oops_end"));

    // It is a recording like any other, which the next may replace.
    stdout_of(&mut scene.ptslice("record --vm --no-report -o o -s newuname -- uname"));
    assert!(scene.path("o.old/crash.txt").exists() && !scene.path("o/crash.txt").exists());
}

#[test]
fn an_oops_that_kills_only_the_task_is_a_crash_of_its_window() {
    let scene = Scene::with_module(READ_NULL);
    let script = "echo 0 > /proc/sys/kernel/panic_on_oops; /sbin/insmod bad.ko; exit 7";
    let output = scene.record("-s newuname,init_module", script).output().unwrap();
    scene.assert_ended(&output, 7, "the guest's kernel oopsed, and went on");
    scene.assert_console_names_the_fault();
    let end = scene.last_instructions("o", &scene.crashed_window("o"));
    assert!(end.contains("mov (%rax),%eax"), "{end}");
}

#[test]
fn one_cpu_that_spins_with_interrupts_off_is_a_hang_and_a_flight_recording_reaches_it() {
    let scene = Scene::with_module(SPIN);
    // The first boot of this machine may take longer than the timeout.
    stdout_of(&mut scene.ptslice("vm run --cpus 2 true"));
    let flags = "--cpus 2 --hang-timeout 12 --snapshot -s newuname,init_module";
    let output = scene.record(flags, "taskset -c 1 /sbin/insmod bad.ko").output().unwrap();
    scene.assert_ended(&output, 3, "the guest hangs: no sign of life for 12 s (--hang-timeout)");
    let end = scene.last_instructions("o", &scene.crashed_window("o"));
    assert!(end.contains("cli"), "{end}");
}

#[test]
fn one_ctrl_c_ends_a_guest_that_hangs_and_keeps_its_recording() {
    let scene = Scene::with_module(&[SAY_HUNG, SPIN].concat());
    let mut command = scene.record("--console -s newuname,init_module", "/sbin/insmod bad.ko");
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut console = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(console.any(|line| line.ends_with('~')));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    scene.assert_ended(&child.wait_with_output().unwrap(), 130, "the guest was stopped by SIGINT");
    let end = scene.last_instructions("o", &scene.crashed_window("o"));
    assert!(end.contains("cli"), "{end}");
}
