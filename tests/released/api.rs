//! A program that names every documented item of the released libraries, with its type and its traits.

use crate::released;
use ptslice::{ClockSample, perf_now};
use ptslice_decoder::syscall::{Syscall, errno_name, errno_of, i386_name, parse_errno};
use ptslice_decoder::{
    Argument, Block, Branch, Branches, CacheCounts, Cause, Class, Classes, Context, Cut, Engine,
    Entry, Error, Function, Gap, HotFunction, Instructions, Location, Object, Options, Origin,
    Problem, Profile, RawSetup, Report, Search, Step, Symbol, Totals, Trace, Verdict, View,
    Visitor, Window,
};
use std::fmt::Debug;
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Compiles if each type has these traits, and can be shared between threads.
macro_rules! implement {
    ([$($bounds:tt)*] $($type:ty),+) => {
        const _: () = {
            const fn check<T: Send + Sync + $($bounds)*>() {}
            $(check::<$type>();)+
        };
    };
}

/// Compiles if each struct has these public fields.
macro_rules! fields {
    ($($struct:ty { $($field:ident: $type:ty),+ })+) => {
        $($(const _: fn($struct) -> $type = |value| value.$field;)+)+
    };
}

implement!([Copy + Debug + Ord + Hash] Syscall, Cause, Class);
implement!([Copy + Debug + Eq + Default] View, Engine, Totals, CacheCounts, Instructions, Branches, Classes);
implement!([Copy + Debug + Eq] Branch, Verdict, Symbol<'static>, Entry, ClockSample);
implement!([Clone + Debug + Eq] Location, Object, Gap, Cut, Origin, Problem, Argument);
implement!([Clone + Debug + PartialEq] Profile, Context, HotFunction, Step, Block, Window);
implement!([Clone + Debug + Default] Search, Profile, Cut, Options, Report, RawSetup, Origin);
implement!([Debug + Eq + Hash] View, Object, Function, Entry);
implement!([std::error::Error] Error);
implement!([serde::Serialize] ClockSample);
implement!([From<Cause>] Problem);
implement!([Visitor] Vec<Window>);
implement!([Sized] Trace);

fields! {
    ClockSample {
        tsc: u64, perf: u64, monotonic: u64, monotonic_raw: u64, boottime: u64, realtime: u64,
        uncertainty_ns: u64
    }
    Syscall { number: u32, name: &'static str, common_name: &'static str }
    Search { kcore: Option<PathBuf>, symfs: Option<PathBuf>, vmlinux: Option<PathBuf> }
    Location { object: Object, address: u64 }
    Gap {
        cause: Cause, message: String, cpu: Option<u32>, offset: u64, address: Option<u64>,
        window: Option<u64>
    }
    Profile { contexts: Vec<Context> }
    Context {
        parent: Option<usize>, function: Arc<Function>, class: Class, self_instructions: u64,
        inclusive: u64, calls: u64
    }
    HotFunction { function: Arc<Function>, self_instructions: u64, inclusive: u64, calls: u64 }
    Options {
        cut: Cut, included: Classes, threads: usize, caches: bool, engine: Engine,
        only: Option<Vec<u64>>
    }
    Report {
        totals: Totals, gaps: Vec<Gap>, profile: Profile, warnings: Vec<String>, legs: CacheCounts,
        moves: CacheCounts
    }
    Totals { windows: u64, complete: u64, gaps: u64, instructions: u64, outside_windows: u64 }
    CacheCounts { lookups: u64, misses: u64 }
    RawSetup {
        elf: Vec<(PathBuf, u64)>, images: Vec<(PathBuf, u64)>, cpu: Option<(u32, u32)>,
        filter: Vec<(u64, u64)>
    }
    Origin { emulated: bool, cpu: Option<String>, kernel: Option<String>, vmlinux: Option<PathBuf> }
    Symbol<'static> { name: &'static str, module: Option<&'static str>, offset: u64 }
    Block {
        address: u64, last: u64, instructions: u8, bytes: u16, branch: Branch, taken: bool,
        class: Class, symbol: Arc<Function>, symbol_start: u64, is_thunk: bool, view: View
    }
    Function { name: String, module: Option<String> }
    Window {
        id: u64, name: Arc<str>, pid: Option<u32>, tid: Option<u32>, cpu: Option<u32>,
        ret: Option<i64>, start_ns: Option<u64>, end_ns: Option<u64>, own_ns: Option<u64>,
        instructions: Instructions, branches: Option<Branches>, path: Option<u64>,
        problems: Vec<Problem>
    }
    Instructions { total: u64 }
    Branches { conditional: u64, taken: u64, calls: u64, returns: u64, indirect: u64 }
    Problem { cause: Cause, message: String }
    Argument { name: String, c_type: String, value: u64, text: Option<String> }
}

// The functions.
const _: fn() -> io::Result<u64> = perf_now;
const _: fn() -> io::Result<ClockSample> = ClockSample::take;
const _: fn(u32) -> Option<Syscall> = Syscall::from_number;
const _: fn(&str) -> Option<Syscall> = Syscall::parse;
const _: [fn(u32) -> Option<&'static str>; 2] = [i386_name, errno_name];
const _: fn(i64) -> Option<u32> = errno_of;
const _: fn(&str) -> Option<u32> = parse_errno;
const _: fn(View) -> u32 = View::bitness;
const _: [fn(Cause) -> &'static str; 2] = [Cause::name, Cause::explanation];
const _: fn(Class) -> &'static str = Class::name;
const _: fn(Classes, Class) -> Classes = Classes::with;
const _: fn(Classes, Class) -> bool = Classes::contains;
const _: fn(&Profile) -> Vec<HotFunction> = Profile::functions;
const _: fn(&Window) -> bool = Window::is_complete;
const _: fn(&Window) -> Option<u64> = Window::duration_ns;
const _: fn(&Window) -> Option<u32> = Window::errno;
const _: fn(&Instructions, Class) -> Option<u64> = Instructions::of;
const _: fn(&Instructions, Classes) -> Option<u64> = Instructions::within;
const _: fn(&Path, &Search) -> Result<Trace, Error> = Trace::open;
const _: fn(io::Stdin, &Search) -> Result<Trace, Error> = Trace::read;
const _: fn(&Path, &RawSetup) -> Result<Trace, Error> = Trace::open_raw;
const _: fn(&Trace) -> Origin = Trace::origin;
const _: fn(&Trace) -> bool = Trace::has_pt;
const _: fn(&Trace) -> u64 = Trace::size;
const _: fn(&Trace, &Options, &mut dyn Visitor) -> Result<Report, Error> = Trace::decode;
const _: fn(&Trace, &Window) -> Option<Vec<Argument>> = Trace::arguments;
const _: for<'a> fn(&'a Trace, &Window) -> Option<&'a str> = Trace::thread_name;
const _: fn(&Trace, View, u64, usize) -> Vec<u8> = Trace::code;
const _: fn(&Trace, View, u64) -> Option<Symbol<'_>> = Trace::symbol;
const _: fn(&Trace, View, u64) -> Option<Location> = Trace::locate;

// The variants that the tests below don't name.
const _: [Branch; 11] = {
    use Branch::*;
    [
        None,
        Conditional,
        Jump,
        Call,
        IndirectJump,
        IndirectCall,
        Return,
        FarCall,
        FarReturn,
        InterruptReturn,
        PageSwitch,
    ]
};
const _: [Entry; 4] = [Entry::Call, Entry::Tail, Entry::Interrupt, Entry::Return];
const _: [Verdict; 3] = [Verdict::Count, Verdict::Skip, Verdict::Stop];
const _: Engine = Engine::Own;
#[cfg(feature = "libipt")]
const _: Engine = Engine::Libipt;
const _: [Cut; 2] = [Cut::Triggers, Cut::Threads];
const _: fn(String) -> Cut = Cut::Function;
const _: fn(String, String) -> Cut = Cut::Events;
const _: [Step; 2] = [Step::Leave, Step::Pause];
const _: [fn(u64) -> Step; 2] = [Step::Time, Step::Ptwrite];
const _: fn(Cause) -> Step = Step::Gap;
const _: Error = Error::NoTrace;
const _: [fn(String) -> Error; 5] =
    [Error::Foreign, Error::Damaged, Error::TooLarge, Error::Code, Error::Cut];
const _: fn(PathBuf, io::Error) -> Error = |path, source| Error::Read { path, source };

/// An object's kernel address, name, path and build id.
type Parts = (Option<u64>, Option<String>, Option<PathBuf>, Option<Vec<u8>>);

fn parts(object: Object) -> Parts {
    match object {
        Object::Kernel { text, build_id, .. } => (Some(text), None, None, build_id),
        Object::Module { name, build_id, .. } => (None, Some(name), None, build_id),
        Object::File { name, path, build_id, .. } => (None, Some(name), Some(path), build_id),
        _ => Parts::default(),
    }
}

/// Keeps the steps of the first window, and stops after the third.
#[derive(Default)]
struct FirstSteps {
    windows: Vec<Window>,
    steps: Vec<Step>,
    bytes: u64,
}

impl Visitor for FirstSteps {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        self.windows.push(window);
        self.steps.extend(steps.unwrap_or_default());
        if self.windows.len() == 3 { Verdict::Stop } else { Verdict::Count }
    }

    fn wants_steps(&mut self, id: u64) -> bool {
        id == 1
    }

    fn progress(&mut self, bytes: u64) {
        self.bytes += bytes;
    }
}

/// Implements only what a visitor must.
struct SkipAll;

impl Visitor for SkipAll {
    fn window(&mut self, _: Window, _: Option<Vec<Step>>) -> Verdict {
        Verdict::Skip
    }
}

fn open() -> Trace {
    Trace::open(&released("recording"), &Search::default()).unwrap()
}

#[test]
fn a_trace_gives_its_windows_and_a_profile() {
    let (trace, mut windows) = (open(), Vec::<Window>::new());
    let report = trace.decode(&Options::default(), &mut windows).unwrap();
    let calls: Vec<_> = windows.iter().map(|window| (&*window.name, window.errno())).collect();
    assert_eq!(
        calls,
        [("newuname", None), ("rmdir", None), ("rmdir", Some(2)), ("nanosleep", None)]
    );
    assert!(trace.has_pt() && trace.origin().emulated && windows.iter().all(Window::is_complete));
    assert!(windows[3].duration_ns() > Some(300_000_000));
    assert_eq!(trace.thread_name(&windows[0]), Some("uname"));
    assert_eq!(trace.arguments(&windows[1]).unwrap()[0].text.as_deref(), Some("/dev/shm/d"));
    let hot = report.profile.functions();
    assert_eq!(hot.iter().find(|hot| hot.function.name == "__x64_sys_rmdir").unwrap().calls, 2);
    assert!(
        trace.decode(&Options::default(), &mut SkipAll).unwrap().profile.functions().is_empty()
    );

    let mut options = Options::default();
    options.cut = Cut::Syscalls(vec![Syscall::parse("rmdir").unwrap()]);
    options.only = Some(vec![3]);
    windows.clear();
    trace.decode(&options, &mut windows).unwrap();
    assert_eq!(windows.iter().map(|window| window.ret).collect::<Vec<_>>(), [Some(-2)]);
}

#[test]
fn a_visitor_gets_the_steps_that_it_asks_for() {
    let (trace, mut visitor) = (open(), FirstSteps::default());
    trace.decode(&Options::default(), &mut visitor).unwrap();
    assert_eq!(visitor.windows.len(), 3);
    let (mut own, mut entered) = (0, Vec::<(Arc<Function>, Entry)>::new());
    for step in visitor.steps {
        match step {
            Step::Enter { function, entry, class: Class::Own, .. } => {
                entered.push((function, entry))
            }
            Step::Block(block) if block.class == Class::Own && !block.is_thunk => {
                let (view, address) = (block.view, block.address);
                assert_eq!(
                    trace.symbol(view, address).unwrap().offset,
                    address - block.symbol_start
                );
                assert_eq!((view.bitness(), trace.code(view, address, 1).len()), (64, 1));
                assert!(parts(trace.locate(view, address).unwrap().object).0 <= Some(address));
                own += u64::from(block.instructions);
            }
            Step::Block(block) if block.class == Class::Own => own += u64::from(block.instructions),
            _ => {}
        }
    }
    assert_eq!((own, visitor.windows[0].instructions.of(Class::Own)), (161, Some(161)));
    assert!(
        entered
            .iter()
            .any(|(function, entry)| function.name == "down_read" && *entry == Entry::Call)
    );
}

#[test]
fn names_stay() {
    use Cause::*;
    let causes = [
        Overflow,
        Lost,
        Overwritten,
        Truncated,
        BadPacket,
        Mismatch,
        NoCode,
        Untraced,
        NoBody,
        NoReturn,
        Filtered,
    ];
    let expected = "overflow lost overwritten truncated bad_packet mismatch no_code untraced no_body \
                    no_return filtered";
    assert_eq!(causes.map(Cause::name).join(" "), expected);
    let classes =
        [Class::Own, Class::Fault, Class::Sched, Class::Irq, Class::Dispatch, Class::Tracer];
    assert_eq!(classes.map(Class::name).join(" "), "own fault sched irq dispatch tracer");
    assert!(
        Class::ALL.starts_with(&classes)
            && Classes::default().iter().eq([Class::Own, Class::Fault])
    );

    let uname = Syscall::all().find(|call| call.number == 63).unwrap();
    assert_eq!((uname.name, uname.common_name), ("newuname", "uname"));
    assert_eq!(uname.i386_numbers().map(i386_name).collect::<Vec<_>>(), [Some("newuname")]);
    assert_eq!(
        (errno_of(-2), errno_name(2), parse_errno("ENOENT")),
        (Some(2), Some("ENOENT"), Some(2))
    );
}

#[test]
fn a_missing_file_is_an_error_of_reading() {
    let error = Trace::open(&released("absent"), &Search::default()).err().unwrap();
    assert!(
        matches!(error, Error::Read { source, .. } if source.kind() == io::ErrorKind::NotFound)
    );
}

#[test]
fn the_plugin_is_an_elf_file_for_its_api() {
    let (plugin, version): (&'static [u8], i32) =
        (ptslice_softpt::PLUGIN, ptslice_softpt::API_VERSION);
    assert_eq!((&plugin[..4], version), (&b"\x7fELF"[..], 7));
}
