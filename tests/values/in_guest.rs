//! New recordings, against the emulator's log and workloads whose values are known.

use crate::check::{Replayed, check_all, check_whole, for_each_window};
use crate::support::{ExecutionLog, perf, ptslice, stdout_of, workload};
use iced_x86::{Mnemonic, Register};
use ptslice_analysis::Recording;
use ptslice_analysis::values::{self, AccessKind, Event, Missing};
use ptslice_decoder::{Class, Window};
use std::fs::{File, FileTimes};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use tempfile::TempDir;

struct Recorded {
    directory: TempDir,
    path: PathBuf,
    stderr: String,
}

fn record(flags: &str, script: &str) -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("o");
    Recorded { stderr: record_to(&path, flags, script), path, directory }
}

/// Runs in the recording's directory, and returns what was said on stderr.
fn record_to(path: &Path, flags: &str, script: &str) -> String {
    let mut command = ptslice();
    command.args("record --vm --values --no-report --hang-timeout 900 -o".split(' ')).arg(path);
    command.args(flags.split(' ')).args(["--", "sh", "-ec", script]);
    let output = command.current_dir(path.parent().unwrap()).stdin(Stdio::null()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success() && !stderr.contains("softpt:"), "{stderr}");
    stderr
}

#[test]
fn windows_replay_through_sleeps_migrations_faults_and_signals() {
    let flags = "--cpus 2 --execution-log log -s readv,pause,rt_sigreturn,newuname,madvise";
    // A migration resumes the trace outside any window, and a pack would then hold the module.
    let load_module = "taskset -c 0 /sbin/modprobe dummy";
    let script = format!("{load_module}; {} hard", workload("values_load").display());
    let Recorded { directory, path, stderr } = record(flags, &script);
    assert!(!stderr.contains("warning"), "{stderr}");
    let all = check_whole(&path);
    let log = ExecutionLog::read(&directory.path().join("log"));
    log.assert_equals(&stdout_of(ptslice().args(["dump", "--ips"]).arg(&path)));

    let named = |name: &str| {
        let found = all.iter().rev().find(|(window, _)| *window.name == *name);
        found.unwrap_or_else(|| panic!("no window of {name}"))
    };
    let (read, replayed) = named("readv");
    assert_eq!(replayed.cpus.len(), 2);
    // The writer has moved the pipe's head meanwhile.
    assert!(!replayed.foreign_loads.is_empty());
    assert_eq!(text_read_by(&path, read), b"carried from one CPU to the other");
    assert!(named("pause").0.is_complete() && named("rt_sigreturn").0.is_complete());
    let (bad_pointer, replayed) = named("newuname");
    assert_eq!((bad_pointer.errno(), replayed.unfinished.is_empty()), (Some(14), false));
    // It has many PSBs, and its values fill several chunks.
    assert!(all.iter().any(|(_, replayed)| replayed.addresses.len() > 100_000));

    let pack = directory.path().join("o.ptpack");
    stdout_of(ptslice().arg("pack").arg(&path).arg("-o").arg(&pack));
    assert!(check_whole(&pack) == all);
    assert_has_names(&path, &pack);
    let mut script = Command::new(perf());
    script.args(["script", "--itrace=c", "-F", "ip,sym", "-i"]).arg(&path);
    assert!(stdout_of(&mut script).contains("pipe_read"));
}

/// Follows the call's vector to its buffer, as memory is at the window's end.
fn text_read_by(path: &Path, call: &Window) -> Vec<u8> {
    let vector = Recording::open(path).unwrap().trace.arguments(call).unwrap()[1].value;
    let mut text = None;
    for_each_window(path, |window, mut replay| {
        if window.id == call.id {
            assert_eq!(replay.memory().byte(vector), None);
            while replay.advance().unwrap().is_some() {}
            text = replay.memory().string(replay.memory().number(vector, 8).unwrap(), 100);
        }
    });
    text.expect("the buffer is known")
}

fn assert_has_names(recording: &Path, pack: &Path) {
    const BTF_MAGIC: &[u8] = b"\x9f\xeb";
    let [whole, packed] = [recording, pack].map(|path| Recording::open(path).unwrap().trace);
    assert!(values::btf(&whole, Some("dummy")).unwrap().unwrap().starts_with(BTF_MAGIC));
    // None of its code is in the trace.
    assert_eq!(values::btf(&packed, Some("dummy")), Ok(None));
    for trace in [whole, packed] {
        assert!(values::btf(&trace, None).unwrap().unwrap().starts_with(BTF_MAGIC));
        let symbols = String::from_utf8_lossy(values::kallsyms(&trace));
        assert!(symbols.contains(" init_task\n") && symbols.contains(" d numdummies\t[dummy]\n"));
    }
}

#[test]
fn locked_instructions_give_their_true_values_and_a_full_log_says_so() {
    // Following a migration would resume the trace early, and fill the log before the first window.
    let flags = "--cpus 2 --values-limit 512K --user --no-follow \
                 --start syscalls:sys_enter_getpgid --stop syscalls:sys_enter_getsid";
    let recorded =
        record(flags, &format!("taskset -c 0 {} locked", workload("values_load").display()));
    assert!(recorded.stderr.contains("stopped at its limit of 512K"), "{}", recorded.stderr);
    assert!(recorded.path.join("values").metadata().unwrap().len() < 512 << 10);
    let all: Vec<_> = check_all(&recorded.path).into_iter().map(|(_, replayed)| replayed).collect();
    let [locked, cut, beyond] = &all[..] else { panic!("{} windows", all.len()) };
    let is_at_limit = |replayed: &Replayed| matches!(&replayed.error, Some(Missing::Cut(text)) if text.contains("--values-limit"));
    assert_eq!((&locked.error, locked.foreign_loads.len()), (&None, 0));
    assert!(is_at_limit(cut) && cut.addresses.len() > 10_000, "{:?}", cut.error);
    assert!(is_at_limit(beyond), "{:?}", beyond.error);

    let expected = [
        100, 100, 105, 103, 104, 103, 105, 102, 103, 39, 36, 100, 96, 98, 157, 99, 100, 7, 7, 9, 9,
        11, 12, 268,
    ];
    assert_eq!(plain_loads_through_rdi(&recorded.path), expected);
}

/// Of the first window. None of them, and no locked load between them, may count as foreign.
fn plain_loads_through_rdi(path: &Path) -> Vec<u64> {
    let mut loaded = Vec::new();
    for_each_window(path, |window, mut replay| {
        while window.id == 1
            && let Some(event) = replay.advance().unwrap()
        {
            let executed = replay.current();
            let instruction = executed.instruction;
            if matches!(event, Event::Instruction) && instruction.memory_base() == Register::RDI {
                assert!(executed.accesses.iter().all(|access| !access.is_foreign), "{executed:x?}");
                let (first, last) = (executed.accesses[0], executed.accesses.last().unwrap());
                if instruction.mnemonic() == Mnemonic::Mov {
                    loaded.push(first.value);
                } else {
                    assert_eq!(last.kind, AccessKind::Store, "{executed:x?}");
                }
            }
        }
    });
    loaded
}

#[test]
fn two_steady_recordings_give_the_same_own_counts() {
    let program = workload("steady_load");
    let script = format!("date -u +%FT%T >&2; exec {} 60", program.display());
    let flags = "--steady -s openat,write,read,mmap,munmap,newfstatat,close,unlink";
    let directory = tempfile::tempdir().unwrap();
    let own_counts = |name: &str, last_read: SystemTime| {
        let path = directory.path().join(name);
        File::open(&program).unwrap().set_times(FileTimes::new().set_accessed(last_read)).unwrap();
        // TCP's sequence numbers follow the date, and the kernel branches on their sign.
        let said = record_to(&path, flags, &script);
        assert!(said.contains("2037-01-01T00:00:00"), "{said}");
        let mut counts = Vec::new();
        for_each_window(&path, |window, mut replay| {
            // The values are joined to the trace by a clock that only this guest has.
            while replay.advance().unwrap().is_some() {}
            counts.push(window.instructions.of(Class::Own).expect("it is complete"));
        });
        counts
    };
    // Any run may change a file's access time on the host.
    let first = own_counts("before.data", SystemTime::UNIX_EPOCH);
    let second = own_counts("after", SystemTime::now());
    assert!(first.len() == second.len() && first.len() > 600, "{} {}", first.len(), second.len());
    let differing = first.iter().zip(&second).filter(|(a, b)| a != b).count();
    // Without `--steady`, a quarter of them differ.
    assert!(differing * 100 <= first.len(), "{differing} of {} differ", first.len());
}
