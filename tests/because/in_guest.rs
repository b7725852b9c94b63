//! One recording, and the questions that it must answer.

use crate::support::recording::assert_says;
use crate::support::{Step, patched_module, ptslice, workload};
use serde_json::{Value, json};
use std::fs;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use tempfile::TempDir;

const CALLS: &str = "pwrite64,chdir,sysinfo,sendto,io_uring_enter,ppoll,dup3,bind,init_module";
/// `xor %eax,%eax; push %rax; pop %rcx; mov 0x18(%rcx),%eax`
const READ_THROUGH_NULL: &[u8] = b"\x31\xc0\x50\x59\x8b\x41\x18";

struct Recorded {
    directory: TempDir,
    /// What the workload got in its extended ACK.
    netlink_message: String,
    /// What `why --vm` said of each call, the last first.
    told: Vec<String>,
    /// Of the harmful code in the module's init function.
    offset: u64,
    windows: Vec<Value>,
}

static RECORDED: LazyLock<Recorded> = LazyLock::new(|| {
    let directory = tempfile::Builder::new().prefix("ptslice-test").tempdir().unwrap();
    let offset = patched_module(&directory.path().join("bad.ko"), READ_THROUGH_NULL);
    let script = format!("{} && /usr/sbin/insmod bad.ko", workload("because").display());
    let record = ["why", "--vm", "-s", CALLS, "--", "sh", "-c", &script];
    let recorded = run(ptslice().args(record).current_dir(&directory));
    assert_eq!(recorded.status, 3, "{}{}", recorded.stdout, recorded.stderr);
    let report =
        run(ptslice().args(["decode", "--json", "--incomplete"]).current_dir(&directory)).ok();
    let windows = serde_json::from_str::<Value>(&report.stdout).unwrap()["windows"].take();
    let netlink_message = recorded.stdout.lines().next().unwrap_or_default().into();
    Recorded {
        directory,
        netlink_message,
        told: recorded.stdout.split("\n#").skip(1).map(String::from).collect(),
        offset,
        windows: serde_json::from_value(windows).unwrap(),
    }
});

fn run(command: &mut Command) -> Step {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Step {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// For every window of one system call.
fn why(call: &str, flags: &[&str]) -> Step {
    let windows = RECORDED.windows.iter().filter(|window| window["name"] == call);
    let ids: Vec<_> = windows.map(|window| window["id"].to_string()).collect();
    run(ptslice().args(["why", "-w", &ids.join(",")]).args(flags).current_dir(&RECORDED.directory))
}

fn answers(call: &str, flags: &[&str]) -> Vec<Value> {
    let stdout = why(call, &[flags, &["--json"]].concat()).ok().stdout;
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The only answer, which must be from values and sure.
#[track_caller]
fn answer(call: &str, flags: &[&str]) -> Value {
    let [answer] = &answers(call, flags)[..] else { panic!("{call} has not one answer") };
    assert!(answer["inferred"] == false && answer["doubt"].is_null(), "{answer:#}");
    assert!((1..=5).contains(&reasons(answer).len()), "{answer:#}");
    answer.clone()
}

fn reasons(answer: &Value) -> &[Value] {
    answer["because"].as_array().unwrap()
}

/// The value of the first operand of which a key has a value.
#[track_caller]
fn operand(reasons: &[Value], key: &str, wanted: impl Into<Value>) -> u64 {
    let wanted = wanted.into();
    let mut operands = reasons.iter().flat_map(|reason| reason["operands"].as_array().unwrap());
    let found = operands.find(|operand| operand[key] == wanted);
    let found =
        found.unwrap_or_else(|| panic!("no operand's {key} is {wanted}: {:#}", json!(reasons)));
    u64::from_str_radix(found["value"].as_str().unwrap().strip_prefix("0x").unwrap(), 16).unwrap()
}

#[test]
fn a_flag_is_told_by_its_field_and_its_name() {
    let answer = answer("pwrite64", &[]);
    assert_eq!([&answer["errno"], &answer["function"]], ["EBADF", "vfs_write"]);
    assert_eq!(answer["because"][0]["address"], answer["decision"]["address"]);
    let (read, write) = (1, 2);
    assert_eq!(operand(reasons(&answer), "name", "file.f_mode") & (read | write), read);
    let text = [
        "EBADF was made in vfs_write\n",
        "because file->f_mode & FMODE_WRITE is 0: ",
        "FMODE_READ|",
        "(fd 17)",
    ];
    assert_says(&why("pwrite64", &[]).ok().stdout, &text);
}

#[test]
fn a_limit_has_both_its_sides() {
    let answer = answer("dup3", &[]);
    let decision = &reasons(&answer)[..1];
    assert_eq!(operand(decision, "argument", 2), 57);
    assert_eq!(operand(decision, "name", "rlimit.rlim_cur"), 41);
}

#[test]
fn a_compound_condition_has_its_parts_and_ends_at_the_root() {
    let answer = answer("bind", &[]);
    assert_eq!([&answer["errno"], &answer["decision"]["tested"]], ["EACCES", "ns_capable"]);
    assert_eq!(answer["translated_from"], json!([]), "a helper's -1 is no EPERM");
    let (root, others) = reasons(&answer).split_last().unwrap();
    assert_eq!(operand(std::slice::from_ref(root), "name", "cred.cap_effective"), 0);
    assert_says(root["text"].as_str().unwrap(), &["CAP_NET_BIND_SERVICE is 0"]);
    assert_eq!(operand(others, "name", "sockaddr_in.sin_port"), u64::from(77_u16.to_be()));
    assert_eq!(operand(others, "origin", "user"), u64::from(77_u16.to_be()));
    assert_eq!(operand(others, "name", "netns_ipv4.sysctl_ip_prot_sock"), 1024);
}

#[test]
fn a_missing_file_is_a_dentry_without_a_type() {
    let text = why("chdir", &[]).ok().stdout;
    assert_says(&text, &["ENOENT was made in ", "  because dentry->d_", "of \"absent\""]);
}

#[test]
fn a_failed_copy_names_the_address() {
    let answer = answer("sysinfo", &[]);
    assert!(answer["errno"] == "EFAULT" && answer["faulted_in"].is_string(), "{answer:#}");
    assert_eq!(operand(reasons(&answer), "argument", 1), 0x1000_0000);
}

#[test]
fn a_call_too_long_to_keep_is_answered_from_its_end() {
    let window = RECORDED.windows.iter().find(|window| window["name"] == "ppoll").unwrap();
    assert!(window["instructions"]["own"].as_u64() > Some(1_500_000), "{window:#}");
    let told = RECORDED.told.iter().find(|told| told.contains(" ppoll(")).unwrap();
    assert_says(told, &["EFAULT was made in ", "the access to ", " faulted"]);
}

#[test]
fn a_run_that_crashes_is_explained_from_the_crash_back() {
    assert_says(&RECORDED.told[0], &[" init_module(", "the call ended in "]);
    assert_says(RECORDED.told.last().unwrap(), &[" pwrite64(", "EBADF was made in "]);
    let is_named = |window: &Value| CALLS.split(',').any(|call| window["name"] == call);
    assert!(RECORDED.windows.iter().all(is_named));
}

#[test]
fn a_netlink_ack_is_explained() {
    let answer = answer("sendto", &[]);
    assert_eq!([&answer["subject"], &answer["errno"]], ["netlink_ack", "EINVAL"]);
    assert_eq!(answer["message"], *RECORDED.netlink_message);
    assert_eq!(operand(reasons(&answer), "origin", "user"), 40);
}

#[test]
fn only_the_completion_that_failed_is_explained() {
    let [success, failure] = &answers("io_uring_enter", &[])[..] else { panic!("not two answers") };
    assert!(success["subject"] == "result" && success["errno"].is_null(), "{success:#}");
    let told = ["subject", "errno", "user_data"].map(|key| &failure[key]);
    assert_eq!(told, ["io_uring_completion", "EBADF", "0xbad"]);
    assert_eq!(operand(reasons(failure), "name", "file.f_mode") & 2, 0);
}

#[test]
fn a_crash_leads_to_where_its_pointer_was_made() {
    let answer = answer("init_module", &[]);
    let [access, pointer] = reasons(&answer) else { panic!("{answer:#}") };
    assert_eq!(answer["subject"], "crash");
    assert_eq!([&access["offset"], &pointer["offset"]], [RECORDED.offset + 4, RECORDED.offset]);
    assert_says(access["text"].as_str().unwrap(), &["0x18 faulted"]);
}

#[test]
fn any_functions_result_can_be_asked_for() {
    let answer = answer("bind", &["--at", "ns_capable"]);
    assert_eq!([&answer["subject"], &answer["returned"]], ["function", "false"]);
    assert_eq!(operand(reasons(&answer), "name", "cred.cap_effective"), 0);
    let absent = why("bind", &["--at", "vfs_write"]);
    assert_eq!(absent.status, 2);
    assert_says(&absent.stderr, &["vfs_write did not return in window"]);
}

#[test]
fn a_damaged_log_leaves_the_inferred_answer() {
    let directory = tempfile::tempdir().unwrap();
    let (original, copy) = (RECORDED.directory.path().join("ptslice.data"), directory.path());
    for entry in fs::read_dir(&original).unwrap().map(Result::unwrap) {
        if entry.file_name() != "values" {
            std::os::unix::fs::symlink(entry.path(), copy.join(entry.file_name())).unwrap();
        }
    }
    let log = fs::read(original.join("values")).unwrap();
    let flipped =
        log.iter().enumerate().map(|(index, byte)| if index % 64 == 63 { !byte } else { *byte });
    for damaged in [log[..100].to_vec(), flipped.collect()] {
        fs::write(copy.join("values"), damaged).unwrap();
        let step = why("pwrite64", &["--json", copy.to_str().unwrap()]).ok();
        let answer: Value = serde_json::from_str(&step.stdout).unwrap();
        assert!(answer["inferred"] == true && answer["function"] == "vfs_write", "{answer:#}");
        assert_says(&step.stderr, &["warning: ", "answering without values"]);
    }
}
