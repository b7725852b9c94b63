//! `cargo bench --bench decode`: the whole `ptslice decode` beside libipt and perf, which only count.
//! The captures and the peers come from ../shared. Each figure is the best of interleaved rounds.
//! Recordings of one CPU that are named after `--` are measured beside libipt instead.

mod big_window;
mod inputs;
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use measure::{best_of, peak_heap, ptslice, serial_share};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use support::stdout_of;

const ROUNDS: usize = 9;

struct Bench {
    peers: PathBuf,
    scratch: tempfile::TempDir,
}

fn main() {
    let rig = support::shared("rig");
    let peers = std::env::home_dir().unwrap().join(".cache/ptslice-rig/bin");
    if !peers.exists() {
        stdout_of(&mut Command::new(rig.join("setup")));
    }
    let bench =
        Bench { peers, scratch: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap() };
    println!("| measure | ptslice | peer | ratio |\n|---|--:|--:|--:|");
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if !named.is_empty() {
        let notes: Vec<_> =
            named.iter().map(|name| bench.against_libipt(name, name.as_ref())).collect();
        return println!("\n{}", notes.join("\n"));
    }
    let notes =
        ["bench-windows", "bench-varied"].map(|name| bench.against_libipt(name, &capture(name)));
    bench.against_perf();
    all_calls();
    let worst = bench.worst_case();
    let memory = bench.ten_times();
    let serial = bench.gigabyte();
    bench.gdb_on_a_gigabyte();
    println!("\n{}\n{worst}\n{memory}\n{serial}\n", notes.join("\n"));
    big_window::run(bench.scratch.path());
}

fn capture(name: &str) -> PathBuf {
    support::capture(name).join("perf.data")
}

fn row(measure: &str, ours: Duration, peer: Duration) {
    let ms = |time: Duration| format!("{:.0} ms", time.as_secs_f64() * 1e3);
    println!("| {measure} | {} | {} | {:.2}x |", ms(ours), ms(peer), peer.div_duration_f64(ours));
}

/// The views that go through the steps of every call.
fn all_calls() {
    let trace = capture("bench-varied");
    let on = |threads| {
        let mut diff = ptslice(&["diff", threads, "--fail-over", "5%"], &trace);
        diff.arg(&trace);
        [ptslice(&["decode", threads], &trace), ptslice(&["cost", threads], &trace), diff]
    };
    let [one, two] = ["-j1", "-j2"].map(|threads| best_of(3, on(threads)));
    for (view, index) in [("`cost`", 1), ("`diff` with itself", 2)] {
        row(&format!("{view} on bench-varied, one thread, against `decode`"), one[index], one[0]);
        row(&format!("{view}, two threads, against our one"), two[index], one[index]);
    }
}

/// The share of lookups that each cache knew.
fn hit_rates(mut decode: Command) -> String {
    let stderr = decode.arg("--cache-stats").output().unwrap().stderr;
    let rate = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let ["ptslice:", name, lookups, "lookups,", misses, "misses"] = words[..] else {
            return None;
        };
        let hits = 1.0 - misses.parse::<f64>().ok()? / lookups.parse::<f64>().ok()?;
        Some(format!("{} {:.1}%", name.trim_end_matches(':'), hits * 100.0))
    };
    String::from_utf8_lossy(&stderr).lines().filter_map(rate).collect::<Vec<_>>().join(", ")
}

impl Bench {
    fn libipt(&self, code: &Path, packets: &Path) -> Command {
        let mut command = Command::new(self.peers.join("iptdec"));
        command.arg(code).arg(packets).arg("b");
        command
    }

    fn perf_script(&self, flags: &[&str], name: &str) -> Command {
        let mut command = Command::new(self.peers.join("perf"));
        command.args(["script", "-f"]).args(flags).arg("-i").arg(capture(name));
        command
    }

    fn against_libipt(&self, name: &str, trace: &Path) -> String {
        let raw = self.scratch.path().join("packets");
        let packets = inputs::packets(&std::fs::read(trace.join("data")).unwrap());
        std::fs::write(&raw, &packets).unwrap();
        let decode = |threads| ptslice(&["decode", threads], trace);
        let libipt = self.libipt(&trace.join("kcore_dir/kcore"), &raw);
        let [one, two, libipt] = best_of(ROUNDS, [decode("-j1"), decode("-j2"), libipt]);
        row(&format!("{name}, one thread, against libipt's block decoder"), one, libipt);
        row(&format!("{name}, two threads, against our one"), two, one);
        let timed_scan = |_| {
            let started = Instant::now();
            std::hint::black_box(inputs::scan(&packets));
            started.elapsed()
        };
        let scan = (0..ROUNDS).map(timed_scan).min().unwrap();
        let (speed, share) =
            (packets.len() as f64 / scan.as_secs_f64() / 1e6, scan.div_duration_f64(one));
        let hits = hit_rates(decode("-j1"));
        format!(
            "{name}: scanning alone does {speed:.0} MB/s, and we {:.0}% of that; hits: {hits}",
            share * 100.0
        )
    }

    fn against_perf(&self) {
        let windows = capture("bench-windows");
        let errors_only = self.perf_script(&["--itrace=e"], "bench-windows");
        let [ours, perf] = best_of(5, [ptslice(&["decode", "-j1"], &windows), errors_only]);
        row("bench-windows, one thread, against `perf script --itrace=e`", ours, perf);

        let call_trace = self.perf_script(&["--call-trace"], "uname");
        let [ours, perf] = best_of(ROUNDS, [ptslice(&["decode"], capture("uname")), call_trace]);
        row("uname, against `perf script --call-trace`", ours, perf);

        // All of it would take perf minutes, so it is timed on a part, without its start.
        const PART: u32 = 2_000_000;
        let expected = std::fs::read(windows.with_file_name("expected.json")).unwrap();
        let all = serde_json::from_slice::<serde_json::Value>(&expected).unwrap()["instructions"]
            .as_f64();
        let mut perf = self.perf_script(&["--itrace=i1i", "-F", "ip"], "bench-windows");
        let mut perf = perf.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(perf.stdout.take().unwrap()).split(b'\n');
        let started = lines.next().map(|_| Instant::now()).unwrap();
        lines.nth(PART as usize).unwrap().unwrap();
        let whole = started.elapsed().mul_f64(all.unwrap() / f64::from(PART));
        perf.kill().and_then(|()| perf.wait()).unwrap();
        let [ours] = best_of(2, [ptslice(&["dump", "--ips", "-j1"], &windows)]);
        row("`dump --ips`, against `perf script --itrace=i1i -F ip` (scaled up)", ours, whole);
    }

    fn worst_case(&self) -> String {
        let [program, packets] =
            ["random.elf", "random.pt"].map(|name| self.scratch.path().join(name));
        let instructions = inputs::write_random_walk(&program, &packets);
        let decode = || {
            let mut command = ptslice(&["decode", "-j1", "--raw"], &packets);
            command.arg("--elf").arg(&program);
            command
        };
        let report: serde_json::Value =
            serde_json::from_str(&stdout_of(decode().arg("--json"))).unwrap();
        assert_eq!(report["totals"]["instructions"], instructions);
        let [ours, libipt] = best_of(3, [decode(), self.libipt(&program, &packets)]);
        row("nothing repeats, one thread, against libipt's block decoder", ours, libipt);
        format!("nothing repeats: hits: {}", hit_rates(decode()))
    }

    /// Writes bench-windows so many times over, and returns how to run ptslice on it.
    fn repeated(&self, times: u64) -> impl Fn(&[&str]) -> Command {
        let (once, path) =
            (capture("bench-windows"), self.scratch.path().join(format!("{times}.data")));
        std::fs::write(&path, inputs::repeated(&std::fs::read(once.join("data")).unwrap(), times))
            .unwrap();
        move |words| {
            let mut command = ptslice(words, &path);
            command.arg("--kcore").arg(&once);
            command
        }
    }

    fn ten_times(&self) -> String {
        let (once, tenfold) = (self.repeated(1), self.repeated(10));
        let [small, large] = best_of(3, [once(&["decode", "-j1"]), tenfold(&["decode", "-j1"])]);
        row("bench-windows once, against ten times over", small, large);
        let [two, one] = best_of(3, [tenfold(&["decode", "-j2"]), tenfold(&["decode", "-j1"])]);
        row("ten times over, two threads, against our one", two, one);
        let lines = |threads| tenfold(&["decode", "--jsonl", threads]);
        let [two, one] = best_of(3, [lines("-j2"), lines("-j1")]);
        row("the same with `--jsonl`", two, one);
        let heaps = |words: &[&str]| [peak_heap(once(words)), peak_heap(tenfold(words))];
        let (lines, report) = (heaps(&["decode", "-j1", "--jsonl"]), heaps(&["decode", "-j1"]));
        format!(
            "the heap's peak once and ten times over: {lines:?} MB with --jsonl, and {report:?} MB without"
        )
    }

    /// The views on the last failed call of a gigabyte, each beside the decoding of all of it on all CPUs.
    fn gigabyte(&self) -> String {
        const TIMES: u64 = 47;
        let report = stdout_of(&mut ptslice(&["decode", "--json"], capture("bench-windows")));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let windows = report["windows"].as_array().unwrap();
        let failed = windows.iter().rfind(|window| !window["errno"].is_null()).unwrap();
        let id = (failed["id"].as_u64().unwrap() + (TIMES - 1) * windows.len() as u64).to_string();
        let on_all = self.repeated(TIMES);
        let views = [&["decode"][..], &["show", "-w", &id], &["why", "-w", &id]];
        let [decode, times @ ..] = best_of(3, views.map(&on_all));
        for (view, time) in ["show", "why"].into_iter().zip(times) {
            row(&format!("`{view}` on one window of 1 GB, against `decode`"), time, decode);
        }
        let share = serial_share(on_all(&["decode", "-j2"]));
        let with_lines = serial_share(on_all(&["decode", "--jsonl", "-j2"]));
        let heap = peak_heap(on_all(&["decode", "--jsonl", "-j1"]));
        format!(
            "the serial share of decoding 1 GB: {share:.1}%; with --jsonl the writer's is {with_lines:.1}%, and the heap {heap} MB"
        )
    }

    /// A backtrace in gdb, on a recording with values that is repeated up to a gigabyte.
    fn gdb_on_a_gigabyte(&self) {
        let recording = self.scratch.path().join("values.data");
        let record = ["record", "--vm", "--values", "--no-report", "-s", "all", "-o"];
        stdout_of(ptslice(&record, &recording).args(["--", "ls", "-lR", "/proc/sys"]));
        let once = std::fs::read(recording.join("data")).unwrap();
        let times = (1u64 << 30).div_ceil(once.len() as u64);
        std::fs::write(recording.join("data"), inputs::repeated(&once, times)).unwrap();
        let mut gdb = ptslice(&["gdb", "-w", "1000"], &recording);
        gdb.args(["--", "-batch", "-ex", "stepi", "-ex", "bt"]);
        assert!(stdout_of(&mut gdb).contains("__x64_sys_"));
        let server = ptslice(&["gdb", "--stdio", "-w", "1000"], &recording);
        let [decode, server, gdb] = best_of(3, [ptslice(&["decode"], &recording), server, gdb]);
        row(
            "`gdb --stdio`, until it can serve one window of 1 GB, against `decode`",
            server,
            decode,
        );
        row("`gdb` to a backtrace in one window of 1 GB, against `decode`", gdb, decode);
    }
}
