//! `cargo bench --bench decode`: the whole `ptslice decode` beside libipt and perf, which only count.
//! The captures and the peers come from ../shared. Each figure is the best of interleaved rounds.

mod big_window;
mod inputs;
mod measure;
#[path = "../../tests/support/mod.rs"]
mod support;

use measure::{best_of, peak_heap, ptslice};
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
    let notes = [bench.against_libipt("bench-windows"), bench.against_libipt("bench-varied")];
    bench.against_perf();
    let worst = bench.worst_case();
    let memory = bench.ten_times();
    println!("\n{}\n{worst}\n{memory}\n", notes.join("\n"));
    big_window::run(bench.scratch.path());
}

fn capture(name: &str) -> PathBuf {
    support::capture(name).join("perf.data")
}

fn row(measure: &str, ours: Duration, peer: Duration) {
    let ms = |time: Duration| format!("{:.0} ms", time.as_secs_f64() * 1e3);
    println!("| {measure} | {} | {} | {:.2}x |", ms(ours), ms(peer), peer.div_duration_f64(ours));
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

    fn against_libipt(&self, name: &str) -> String {
        let (trace, raw) = (capture(name), self.scratch.path().join("packets"));
        let packets = inputs::packets(&std::fs::read(trace.join("data")).unwrap());
        std::fs::write(&raw, &packets).unwrap();
        let decode = |threads| ptslice(&["decode", threads], &trace);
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

    fn ten_times(&self) -> String {
        let (once, tenfold) = (capture("bench-windows"), self.scratch.path().join("data"));
        std::fs::write(&tenfold, inputs::repeated(&std::fs::read(once.join("data")).unwrap(), 10))
            .unwrap();
        let decode = |flags: &[&str]| {
            let mut command = ptslice(&["decode", "-j1", "--kcore"], &once);
            command.args(flags).arg(&tenfold);
            command
        };
        let [large, small] = best_of(3, [decode(&[]), ptslice(&["decode", "-j1"], &once)]);
        row("bench-windows once, against ten times over", small, large);
        let counts = stdout_of(&mut decode(&[])).lines().nth(2).unwrap().to_owned();
        let [report, lines] = [decode(&[]), decode(&["--jsonl"])].map(peak_heap);
        format!(
            "ten times over ({counts}): the heap peaks at {report} MB, and at {lines} MB with --jsonl"
        )
    }
}
