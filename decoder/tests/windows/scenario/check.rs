//! Decodes a scenario in every way, and compares the windows with what the scenario did.

use super::Scenario;
use super::recording::{self, Stamp};
use super::slices::assert_same_in_slices;
use ptslice_decoder::{
    Cause, Class, Cut, Entry, Options, Report, Search, Step, Trace, Verdict, Visitor, Window,
};

/// A window as the scenario made it.
pub struct Expected {
    pub name: String,
    start: Stamp,
    pub end_ns: Option<u64>,
    pub ret: Option<i64>,
    /// The address and class of each one that was traced.
    pub instructions: Vec<(u64, Class)>,
    problem: Option<Cause>,
}

pub struct Decoded {
    /// In order of id.
    pub windows: Vec<Window>,
    steps: Vec<Vec<Step>>,
    pub report: Report,
}

impl Scenario {
    /// The thread's window is not complete, for this cause.
    pub fn expect_problem(&mut self, cause: Cause) {
        self.open_window().problem = Some(cause);
    }

    /// The window ends here, in a crash, and is right up to here.
    pub fn expect_crash(&mut self) {
        self.expect_problem(Cause::Crash);
        self.thread.window = None;
    }

    pub(super) fn open_window(&mut self) -> &mut Expected {
        &mut self.expected[self.thread.window.expect("the thread is in no window")]
    }

    /// Asserts that each window has its expected problem, or else is right in every instruction.
    pub fn check(&self) -> Decoded {
        let trace = self.record();
        let decoded = decode_every_way(&trace, &Cut::Triggers);
        assert_eq!(decoded.windows.len(), self.expected.len(), "{:#?}", decoded.windows);
        for (index, expected) in self.expected.iter().enumerate() {
            let window = &decoded.windows[index];
            expected.check(&trace, window, &decoded.steps[index]);
            let mut options = Options::default();
            options.only = Some(vec![window.id]);
            assert!(decode(&trace, &options, false).windows.contains(window), "decoded alone");
        }
        if decoded.report.totals.gaps == 0 {
            assert_eq!(decoded.report.totals.instructions, self.traced);
        }
        if self.expected.iter().all(|expected| expected.problem.is_none()) {
            let inside: usize = self.expected.iter().map(|window| window.instructions.len()).sum();
            let totals = decoded.report.totals;
            assert_eq!(totals.outside_windows, totals.instructions - inside as u64);
        }
        decoded
    }

    /// For windows that are not the scenario's own. The test says what they must be.
    pub fn decode(&self, cut: Cut) -> Decoded {
        decode_every_way(&self.record(), &cut)
    }

    fn record(&self) -> Trace {
        Trace::open(self.save().path(), &Search::default()).unwrap()
    }

    /// Writes the recording's directory.
    pub fn save(&self) -> tempfile::TempDir {
        let packets = self.units.each_ref().map(|unit| &unit.packets.bytes[..]);
        let directory =
            recording::write(self.mode, self.triggers, &self.text, &self.records, &packets);
        if let Some(text) = self.crash_file {
            std::fs::write(directory.path().join("crash.txt"), text).unwrap();
        }
        directory
    }
}

impl Expected {
    pub fn new(name: &str, start: Stamp) -> Self {
        let instructions = Vec::new();
        Self { name: name.into(), start, end_ns: None, ret: None, instructions, problem: None }
    }

    fn check(&self, trace: &Trace, window: &Window, steps: &[Step]) {
        let Stamp { time, cpu, tid } = self.start;
        assert_eq!(*window.name, self.name);
        assert_eq!((window.tid, window.cpu, window.start_ns), (Some(tid), Some(cpu), Some(time)));
        if let Some(cause) = self.problem {
            assert_eq!(window.problems.first().map(|p| p.cause), Some(cause), "{window:?}");
            assert_eq!(window.path, None);
            if cause != Cause::Crash {
                return;
            }
        } else {
            assert!(window.is_complete(), "{window:?}");
        }
        assert_eq!((window.ret, window.end_ns), (self.ret, self.end_ns));
        let mut rest = &self.instructions[..];
        for step in steps {
            let Step::Block(block) = step else { continue };
            let place = trace.symbol(block.view, block.address);
            let (wanted, later) = rest.split_at(rest.len().min(block.instructions.into()));
            assert_eq!(wanted.first(), Some(&(block.address, block.class)), "at {place:?}");
            assert_eq!(wanted.last(), Some(&(block.last, block.class)), "at {place:?}");
            rest = later;
        }
        assert_eq!(rest, [], "the window ends early");
        assert_eq!(window.instructions.total, self.instructions.len() as u64);
        for &class in Class::ALL {
            let count = self.instructions.iter().filter(|found| found.1 == class).count();
            assert_eq!(window.instructions.of(class), Some(count as u64), "{class:?}");
        }
    }
}

impl Decoded {
    /// How many instructions of a class each window has.
    pub fn counts(&self, class: Class) -> Vec<Option<u64>> {
        self.windows.iter().map(|window| window.instructions.of(class)).collect()
    }

    /// The functions of some classes in the first window, as `caller(callee >tail_callee)`.
    pub fn tree(&self, classes: &[Class]) -> String {
        let (mut tree, mut is_shown) = (String::new(), Vec::new());
        for step in &self.steps[0] {
            match step {
                Step::Enter { function, entry, class, .. } => {
                    is_shown.push(classes.contains(class));
                    if classes.contains(class) {
                        let mark = if *entry == Entry::Tail { ">" } else { "" };
                        tree += &format!(" {mark}{}(", function.name);
                    }
                }
                Step::Leave if is_shown.pop().unwrap() => tree += ")",
                _ => {}
            }
        }
        assert!(is_shown.is_empty(), "each Enter has its Leave");
        tree.replace("()", "").replace("( ", "(").trim().into()
    }
}

/// Neither the caches, the threads, slices nor the keeping of steps may change a result.
fn decode_every_way(trace: &Trace, cut: &Cut) -> Decoded {
    let options = |caches, threads| {
        let mut options = Options::default();
        (options.cut, options.caches, options.threads) = (cut.clone(), caches, threads);
        options
    };
    let plainest = decode(trace, &options(false, 1), true);
    for (caches, threads) in [(false, 1), (false, 3), (true, 1), (true, 3)] {
        for keeps_steps in [false, true] {
            let way = format!("caches {caches}, threads {threads}, steps {keeps_steps}");
            let other = decode(trace, &options(caches, threads), keeps_steps);
            assert_eq!(other.windows, plainest.windows, "{way}");
            assert_eq!(other.report.totals, plainest.report.totals, "{way}");
            assert_eq!(other.report.gaps, plainest.report.gaps, "{way}");
            assert_eq!(other.report.profile, plainest.report.profile, "{way}");
            assert!(!keeps_steps || other.steps == plainest.steps, "{way}");
            assert_eq!(other.report.shapes, plainest.report.shapes, "{way}");
        }
    }
    assert_same_in_slices(trace, &options(true, 1), &[2, 3, 5, 1000]);
    plainest
}

fn decode(trace: &Trace, options: &Options, keeps_steps: bool) -> Decoded {
    let mut collector = Collector { keeps_steps, found: Vec::new() };
    let report = trace.decode(options, &mut collector).unwrap();
    collector.found.sort_by_key(|(window, _)| window.id);
    let (windows, steps) = collector.found.into_iter().unzip();
    Decoded { windows, steps, report }
}

struct Collector {
    keeps_steps: bool,
    found: Vec<(Window, Vec<Step>)>,
}

impl Visitor for Collector {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        let verdict = if window.is_complete() { Verdict::Count } else { Verdict::Skip };
        self.found.push((window, steps.unwrap_or_default()));
        verdict
    }

    fn wants_steps(&mut self, _id: u64) -> bool {
        self.keeps_steps
    }
}
