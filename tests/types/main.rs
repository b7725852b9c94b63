//! `show --values` and the arguments in lists, against a workload that knows its own numbers.

#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Output;
use support::{fixture, ptslice, stdout_of};

/// `flags` are split at spaces.
fn run(command: &str, trace: &Path, flags: &str) -> Output {
    ptslice().arg(command).arg(trace).args(flags.split(' ')).output().unwrap()
}

fn show(trace: &Path, flags: &str) -> String {
    stdout_of(ptslice().arg("show").arg(trace).args(flags.split(' ')))
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text}");
}

#[test]
fn a_recording_without_values_says_how_to_get_them() {
    let Output { status, stdout, stderr } = run("show", &fixture("uname"), "--values");
    assert_eq!((status.code(), stdout.len()), (Some(2), 0));
    assert_has(&String::from_utf8_lossy(&stderr), "has no values; record with");
}

#[test]
fn a_list_has_each_calls_arguments() {
    let list = stdout_of(ptslice().args(["decode", "--windows"]).arg(fixture("openat")));
    assert_has(list.lines().nth(2).unwrap(), r#"(AT_FDCWD, "/dev/shm/absent", O_RDONLY, 0)"#);
}

mod in_guest {
    use super::*;
    use serde_json::{Value, json};
    use std::path::PathBuf;
    use std::sync::LazyLock;
    use support::workload;
    use tempfile::TempDir;

    fn recording() -> PathBuf {
        static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| {
            let directory = tempfile::Builder::new().prefix("ptslice-test").tempdir().unwrap();
            let mut record = ptslice();
            record.args("record --vm --values --no-report -s all -o data --where".split(' '));
            record.args([r#"comm == "typed""#, "--"]).arg(workload("typed_load"));
            stdout_of(record.current_dir(&directory));
            directory
        });
        DIRECTORY.path().join("data")
    }

    #[test]
    fn each_number_is_found_under_its_own_name() {
        let expected = [
            ("lseek", "file->f_pos=4321"),
            ("fcntl", "file->f_flags=O_RDWR|O_APPEND|O_LARGEFILE"),
            // RLIMIT_NOFILE is 7.
            ("dup2", "current->signal->rlim[7].rlim_cur=777"),
            ("getsockopt", "tcp_sock->keepalive_probes=93"),
            ("msgsnd", "msg_queue->q_qbytes=55"),
            ("mprotect", "vm_area_struct->vm_flags=VM_READ|VM_SHARED|"),
            ("getresgid", "current->cred->sgid=4242"),
        ];
        for (call, operand) in expected {
            assert_has(&show(&recording(), &format!("-s {call} --values --insns")), operand);
        }
        let branches = show(&recording(), "-s dup2 --values --branches");
        let compares = |line: &&str| line.contains("taken  # cmp") && line.contains("rlim_cur=777");
        assert!(branches.lines().any(|line| compares(&line)), "{branches}");
    }

    #[test]
    fn functions_have_their_arguments_and_results() {
        let tree = show(&recording(), "-s lseek --values");
        assert_has(&tree, ", offset=0, whence=1) = 4321");
        assert_has(&show(&recording(), "-s msgsnd --values"), ") = -EAGAIN\n");
        // The shared root is an overlay, whose module has split BTF.
        let tree = show(&recording(), "-s newfstat --values");
        assert_has(&tree, "ovl_getattr [overlay](idmap=");
    }

    #[test]
    fn values_only_add_to_the_lines() {
        let [plain, with_values] = ["", " --values"]
            .map(|flag| show(&recording(), &format!("-s msgsnd --insns --include all{flag}")));
        assert_eq!(plain.lines().count(), with_values.lines().count());
        for (plain, longer) in plain.lines().zip(with_values.lines()) {
            assert!(longer.starts_with(plain.trim_end_matches("  (tail call)")), "{longer}");
        }
    }

    #[test]
    fn raw_arguments_read_as_the_workload_wrote_them() {
        let list = stdout_of(ptslice().args(["decode", "--windows"]).arg(recording()));
        assert_has(&list, "(300, 0, SEEK_CUR)");
        assert_has(&list, ", 4096, PROT_READ)");
        assert_has(
            &list,
            r#"(AT_FDCWD, "/dev/shm/absent", AT_FDCWD, "/dev/shm/\"new\"\n", RENAME_NOREPLACE)"#,
        );
        assert_has(&show(&recording(), "-s dup2"), "dup2(oldfd=300, newfd=800) = -EBADF");

        let decoded = run("decode", &recording(), "--json -s lseek").stdout;
        let window = &serde_json::from_slice::<Value>(&decoded).unwrap()["windows"][0];
        assert_eq!(window["arg_names"], json!(["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"]));
    }

    #[test]
    fn damaged_btf_is_told_and_the_rest_is_shown() {
        let copy = tempfile::tempdir().unwrap();
        stdout_of(std::process::Command::new("cp").arg("-r").arg(recording()).arg(copy.path()));
        let trace = copy.path().join("data");
        std::fs::File::options()
            .write(true)
            .open(trace.join("btf/vmlinux"))
            .unwrap()
            .set_len(999)
            .unwrap();
        let Output { status, stdout, stderr } = run("show", &trace, "-s lseek --values --insns");
        assert!(status.success());
        assert_has(
            &String::from_utf8_lossy(&stderr),
            "BTF of the kernel is damaged: it is cut short",
        );
        // 4321.
        assert_has(&String::from_utf8_lossy(&stdout), "=0x10e1");
    }
}
