use crate::support::{fixture, ptslice};
use crate::{Run, capture, covered, run, windows};

/// The numbers that end where a heading of the tree does.
pub fn column(tree: &str, heading: &str) -> Vec<i64> {
    let mut rows = tree.lines().skip_while(|line| !line.contains("inclusive"));
    let end = rows.next().unwrap().find(heading).unwrap() + heading.len();
    let cell = |row: &str| row[..end].rsplit(' ').next()?.replace(',', "").parse().ok();
    rows.take_while(|row| !row.is_empty()).filter_map(cell).collect()
}

#[test]
fn every_form_adds_up_to_the_windows_counts() {
    for trace in [fixture("openat"), fixture("migrate")] {
        for window in &windows(&trace)[..4] {
            let show = |flags: &str| {
                run("show", &[&trace], &format!("-w {} {flags}", window["id"])).exits(0).stdout
            };
            assert_eq!(column(&show(""), "inclusive")[0], covered(window));
            assert_eq!(column(&show("--expand"), "self").iter().sum::<i64>(), covered(window));
            let addressed =
                |text: String| text.lines().filter(|line| line.starts_with("ffff")).count() as i64;
            assert_eq!(addressed(show("--insns")), covered(window));
            assert_eq!(addressed(show("--insns --include all")), window["instructions"]["total"]);
            let branches = show("--branches");
            assert_eq!(branches.matches(" taken").count(), window["branches"]["conditional"]);
            assert_eq!(branches.matches("  taken").count(), window["branches"]["taken"]);
            assert_eq!(branches.matches("  to ").count(), window["branches"]["indirect"]);
        }
    }
}

#[test]
fn the_head_reads_like_strace_and_sleeps_are_one_line() {
    let shown = run("show", &[&fixture("openat")], "--failed").exits(0);
    shown
        .says("#2 openat(dfd=AT_FDCWD, filename=\"")
        .says(") = -ENOENT")
        .says("emulated")
        .says("left out: ");
    let shown =
        run("show", &[&fixture("migrate")], "-w slowest").exits(0).says("[sleep] __schedule");
    assert!(!shown.stdout.contains("_thunk") && !shown.stdout.contains("finish_task_switch"));
}

#[test]
fn no_text_about_an_emulated_recording_has_a_duration() {
    let trace = fixture("migrate");
    let forms = [
        ("decode", ""),
        ("decode", "--windows"),
        ("show", "-w slowest"),
        ("show", "-w slowest --insns"),
    ];
    for (command, flags) in forms {
        let text = run(command, &[&trace], flags).exits(0).says("emulated").stdout;
        let mut words = text.split([' ', ',', '\n']);
        assert!(!words.any(|word| ["ns", "µs", "ms", "s"].contains(&word)), "{text}");
    }
}

#[test]
fn only_a_closed_stdout_ends_a_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut dump = ptslice();
    dump.args(["dump", "--ips"]).arg(fixture("openat")).stdout(writer);
    assert_eq!(Run::of(&mut dump).exits(0).stderr, "");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut export = ptslice();
    export.args(["export", "--format", "csv", "-o", "/dev/fd/0"]).arg(fixture("openat"));
    Run::of(export.stdin(writer)).exits(2);
}

#[test]
fn depth_and_function_narrow_the_tree() {
    let trace = fixture("uname");
    assert_eq!(column(&run("show", &[&trace], "-w 1 --depth 1").stdout, "self").len(), 1);
    let shown = run("show", &[&trace], "-w 1 --function down_read").says("in 1 run of down_read");
    assert!(!shown.stdout.contains("up_read"));
    run("show", &[&trace], "-w 1 --function down_raed").exits(2).says("did you mean down_read?");
    run("show", &[&trace], "-w 1 --function do_syscall_64").exits(2).says("--include dispatch");
    run("show", &[&trace], "-w 7").exits(2).says("there is no window 7");
    run("show", &[&trace], "-w 1 --failed").exits(2).says("leave out");
}

#[test]
fn a_mark_stands_in_the_call_that_it_falls_into() {
    let trace = fixture("openat");
    let window = &windows(&trace)[1];
    let middle = (window["start_ns"].as_u64().unwrap() + window["end_ns"].as_u64().unwrap()) / 2;
    let marks = tempfile::NamedTempFile::new().unwrap();
    let line = format!("{}.{:09} half way\n", middle / 1_000_000_000, middle % 1_000_000_000);
    std::fs::write(&marks, line).unwrap();
    let show = |flags: &str| {
        run("show", &[&trace], &format!("--marks {} {flags}", marks.path().display())).exits(0)
    };
    for flags in ["-w 2", "-w 2 --depth 1", "-w 2 --insns"] {
        assert_eq!(show(flags).stdout.matches("[mark] half way").count(), 1);
    }
    assert!(!show("-w 1").stdout.contains("[mark]"));
}

#[test]
#[ignore = "needs ../shared"]
fn repeats_collapse_without_losing_a_count() {
    let trace = capture("failing");
    let tree = run("show", &[&trace], "--errno ELOOP").says("×").says("(tail call)").stdout;
    let expanded = run("show", &[&trace], "--errno ELOOP --expand").stdout;
    assert_eq!(
        column(&tree, "self").iter().sum::<i64>(),
        column(&expanded, "self").iter().sum::<i64>()
    );
    assert!(tree.lines().count() * 2 < expanded.lines().count());
    let tree = run("show", &[&trace], "--errno EFAULT").says("[fault] asm_exc_page_fault").stdout;
    assert!(!tree.contains("fixup_exception"));
    run("show", &[&trace], "-s exit_group").exits(0).says("incomplete: ");
}

#[test]
fn a_terminal_gets_the_pager() {
    let paged = |flags: &[&str]| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut show = ptslice();
        show.arg("show").arg(fixture("uname")).args(flags).stdout(terminal.slave);
        let output = show.env("PTSLICE_PAGER", "sh -c 'cat >&2'").output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap().contains("__do_sys_newuname")
    };
    assert!(paged(&[]) && !paged(&["--no-pager"]));
}
