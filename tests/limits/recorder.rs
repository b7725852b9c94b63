//! The limits of recording, and of saving a program's code.

use crate::support::recording::{Recording, assert_says, check_all};
use crate::support::{Guest, GuestRun, ptslice, stdout_of, workload_with};
use crate::{address_in_edges, code};
use bytemuck::pod_read_unaligned;
use ptslice_perf::layout::{Aux, FileHeader, RecordHeader, record};
use std::mem::offset_of;
use std::path::Path;

#[test]
fn what_recording_cannot_do() {
    workload_with("vdso32", "vdso32", &["-m32", "-static", "-nostdlib"]);
    let [first, second] = ["first", "second"].map(address_in_edges);
    let script = format!(
        r#"
        rec outer -f do_dentry_open -- edges stacked
        rec nested -f do_dentry_open --nested -- edges stacked
        freeze_symbols
        second="ptslice record -o /dev/shm/second -s getpgid -- edges call"
        rec task -s uname -- $second
        rec machine -s uname -a -- $second
        rec watched --start mem:{first}/4:w --stop mem:{second}/4:w -- edges watched
        rec starved --start mem:__x64_sys_getpgid:x --stop syscalls:sys_exit_getpgid --buffer 16K -- \
            scenarios starve 300
        rec bounded -s getpgid --compat --sample-buffer 16K -- scenarios starve 300
        rec altered -s chdir -- sh -c "cd Über || true"
        rec killed -s getpgid -- edges killed call
        rec rewritten --user -f edges:rewritten -- edges rewritten
        rec generated --user -f edges:generated -- edges generated
        rec vdso32 --user -f vdso32:through_vdso -- vdso32
        rec uprobes --user -f edges:narrow,edges:wide -- edges narrow wide
        "#
    );
    let checks = [
        one_user_of_the_unit,
        window_in_a_window,
        breakpoint_fires_again,
        missed_calls_of_a_breakpoint,
        missed_calls_of_both_widths,
        killed_by_seccomp,
        altered_name,
        code::rewritten_code,
        code::generated_code,
        code::vdso_of_32_bits,
        code::unlike_uprobes,
    ];
    check_all(Guest::new().workloads(&["edges", "scenarios"]).with_log(), &script, &checks);
}

fn one_user_of_the_unit(run: &GuestRun) {
    for step in ["task", "machine"].map(|name| run.step(name)) {
        assert_eq!(step.status, 3, "{step:?}");
        assert_says(&step.stderr, &["another program is using this PMU"]);
    }
}

fn window_in_a_window(run: &GuestRun) {
    assert_eq!(Recording::of(run, "outer").column("complete"), [false]);
    assert!(Recording::of(run, "nested").whole(1).exact().ran("ovl_open"));
}

/// The stop trigger's variable is written 50 times.
fn breakpoint_fires_again(run: &GuestRun) {
    let records = stdout_of(ptslice().args(["dump", "--records"]).arg(run.path("watched.data")));
    let address = address_in_edges("second");
    let hits = records.lines().filter(|line| line.contains("SAMPLE") && line.contains(&address));
    assert!(hits.count() > 50, "{records}");
}

fn missed_calls_of_a_breakpoint(run: &GuestRun) {
    let recording = Recording::of(run, "starved");
    let said = &recording.step.stderr;
    assert!(recording.report["totals"]["complete"].as_u64().unwrap() < 900);
    assert_says(said, &["hits of a breakpoint that it missed can't be counted"]);
}

fn missed_calls_of_both_widths(run: &GuestRun) {
    let recording = Recording::of(run, "bounded");
    let said = &recording.step.stderr;
    let before = said.split_once(" or fewer calls began while a buffer was full").expect(said).0;
    let bound: usize = before.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(recording.windows().len() < 900 && recording.windows().len() + bound >= 900, "{said}");
}

fn altered_name(run: &GuestRun) {
    let recording = Recording::of(run, "altered");
    assert_says(recording.windows()[0]["arg_note"].as_str().unwrap(), &["0x80 to 0x9f"]);
    assert_says(&stdout_of(ptslice().arg("show").arg(&recording.path)), &[".ber", "0x80 to 0x9f"]);
}

/// The thread dies in its call 7, and then its process makes call 6.
fn killed_by_seccomp(run: &GuestRun) {
    let recording = Recording::of(run, "killed");
    assert_eq!(recording.numbers(), [6]);
    assert_eq!(recording.report["warnings"], serde_json::json!([]));
}

/// The emulator has no VMX, so the kernel's flag for this is set in a recording.
#[test]
fn a_trace_that_a_hypervisor_cut_has_a_warning() {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released/recording");
    let mut data = std::fs::read(released.join("data")).unwrap();
    let mut at =
        pod_read_unaligned::<FileHeader>(&data[..size_of::<FileHeader>()]).data.offset as usize;
    loop {
        let header: RecordHeader = pod_read_unaligned(&data[at..][..size_of::<RecordHeader>()]);
        if header.kind == record::AUX {
            break;
        }
        if header.kind == record::AUXTRACE {
            at += pod_read_unaligned::<u64>(&data[at + 8..at + 16]) as usize;
        }
        at += usize::from(header.size);
    }
    data[at + size_of::<RecordHeader>() + offset_of!(Aux, flags)] |= Aux::PARTIAL as u8;
    let changed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&changed, data).unwrap();
    let mut decode = ptslice();
    decode.args(["decode", "--json", "--kcore"]).arg(released).arg(changed.path());
    assert_says(&stdout_of(&mut decode), &["virtual machine"]);
}
