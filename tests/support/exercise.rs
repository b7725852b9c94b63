//! Asks of a trace all that the commands do, whatever it holds. The fuzz targets use this too.

use ptslice_decoder::syscall::Syscall;
use ptslice_decoder::{Cut, Error, Options, Report, Step, Trace, Verdict, Visitor, Window, dump};

/// Decodes with the cut that `choice` picks, and checks what holds for any input.
pub fn decode(trace: &Trace, choice: usize) -> Result<(Report, Vec<Window>), Error> {
    let mut options = Options::default();
    (options.threads, options.caches) = (1, !choice.is_multiple_of(7));
    options.cut = match choice % 5 {
        1 => Cut::Threads,
        2 if choice % 10 == 2 => Cut::Syscalls(Vec::from_iter(Syscall::parse("getpid"))),
        2 => Cut::Syscalls(Vec::new()),
        3 => Cut::Function("do_syscall_64".into()),
        _ => Cut::Triggers,
    };
    let mut checker = Checker { trace, wants_steps: choice.is_multiple_of(3), windows: Vec::new() };
    let report = trace.decode(&options, &mut checker)?;
    let counted: u64 = checker.windows.iter().map(|window| window.instructions.total).sum();
    assert_eq!(checker.windows.len() as u64, report.totals.windows);
    assert!(counted <= report.totals.instructions, "no instruction is in two windows");
    Ok((report, checker.windows))
}

/// The layers below the flow.
pub fn dump(trace: &Trace) {
    let out = &mut std::io::sink();
    let _ = (dump::records(trace, out), dump::packets(trace, out), dump::waypoints(trace, out));
}

struct Checker<'a> {
    trace: &'a Trace,
    wants_steps: bool,
    windows: Vec<Window>,
}

impl Visitor for Checker<'_> {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        let _ = (self.trace.arguments(&window), self.trace.thread_name(&window));
        let _ = (window.duration_ns(), window.errno());
        let mut depth = 0u64;
        for step in steps.iter().flatten() {
            match step {
                Step::Enter { .. } => depth += 1,
                Step::Leave => depth = depth.checked_sub(1).expect("a function was entered"),
                Step::Block(_) => assert!(depth > 0, "a block lies in a function"),
                _ => {}
            }
        }
        assert_eq!(depth, 0, "every function is left");
        self.windows.push(window);
        Verdict::Count
    }

    fn wants_steps(&mut self, _: u64) -> bool {
        self.wants_steps
    }
}
