//! A small machine that a test drives one instruction at a time. It writes the code, the packets
//! and the records, and notes which window and class the test gives to each instruction.
//!
//! This file has the instructions, `unit` the PT unit and its losses, and `kernel` the paths of
//! Linux that tests share.

mod check;
mod kernel;
mod recording;
mod slices;
mod text;
mod unit;

use check::Expected;
use ptslice_decoder::Class;
use recording::{Records, Stamp, Triggers};
use std::collections::{BTreeMap, BTreeSet};
use text::Text;
use unit::Unit;
pub use unit::{PIP_GUEST, PIP_HOST};

pub const FIRST_TID: u32 = 100;
/// This thread and later ones are outside the recorder's PID namespace.
pub const FIRST_FOREIGN_TID: u32 = 1000;
const CPUS: usize = 2;

/// How the scenario is recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// An entry or a migration resumes the trace, and an exit pauses it.
    Paused,
    /// The same, but a migration does nothing: perf's own recipe.
    PausedWithoutMigrations,
    /// The trace is always on.
    CpuWide,
    /// The trace is on while the thread runs, and windows reach from SYSCALL to SYSRET.
    WithEntry,
}

impl Mode {
    fn pauses(self) -> bool {
        matches!(self, Self::Paused | Self::PausedWithoutMigrations)
    }
}

pub struct Scenario {
    mode: Mode,
    triggers: Triggers,
    text: Text,
    records: Records,
    units: [Unit; CPUS],
    /// The threads and CPUs for which the trace is not paused.
    resumed: BTreeSet<(u32, usize)>,
    time: u64,
    thread: Thread,
    sleepers: BTreeMap<u32, Thread>,
    expected: Vec<Expected>,
    /// How many instructions the trace holds.
    traced: u64,
    /// Whether a timing packet follows each switch.
    pub has_mtc: bool,
    /// What runs after perf has stamped an exit's sample, and before it writes it.
    pub after_exit_stamp: fn(&mut Self),
    /// The text of `crash.txt`.
    pub crash_file: Option<&'static str>,
}

struct Thread {
    tid: u32,
    cpu: usize,
    /// `None` in user space.
    ip: Option<u64>,
    class: Class,
    stack: Vec<Frame>,
    /// An index into the expected windows.
    window: Option<usize>,
    /// What it has run in no window since it entered the kernel.
    way_in: Vec<(u64, Class)>,
}

#[derive(Clone, Copy)]
struct Frame {
    returns_to: u64,
    class: Class,
}

impl Thread {
    fn new(tid: u32, cpu: usize) -> Self {
        let (stack, way_in) = Default::default();
        Self { tid, cpu, ip: None, class: Class::Entry, stack, window: None, way_in }
    }
}

impl Scenario {
    /// The first thread runs in user space on CPU 0.
    pub fn new(mode: Mode) -> Self {
        Self::with_text_at(mode, 0xffff_ffff_8100_0000)
    }

    pub fn with_text_at(mode: Mode, base: u64) -> Self {
        let mut scenario = Self {
            mode,
            triggers: Triggers::Syscalls,
            text: Text::at(base),
            records: Records::default(),
            units: Default::default(),
            resumed: BTreeSet::new(),
            time: 1000,
            thread: Thread::new(FIRST_TID, 0),
            sleepers: BTreeMap::new(),
            expected: Vec::new(),
            traced: 0,
            has_mtc: true,
            after_exit_stamp: |_| {},
            crash_file: None,
        };
        scenario.switch_in(FIRST_TID, 0);
        scenario
    }

    /// Runs instructions that are no branches.
    pub fn work(&mut self, instructions: usize) {
        for _ in 0..instructions {
            self.execute(b"\x48\x01\xd8");
        }
    }

    pub fn branch(&mut self, taken: bool) {
        let target = self.text.other_way(self.ip());
        self.execute_relative(b"\x0f\x84", target);
        self.send(|packets| packets.tnt(&[taken]));
        if taken {
            self.thread.ip = Some(target);
        }
    }

    /// Calls a function, which does `body` and returns.
    pub fn call(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        self.call_as(self.thread.class, name, body);
    }

    /// The same, for a function that gives a class to itself and its callees.
    pub fn call_as(&mut self, class: Class, name: &str, body: impl FnOnce(&mut Self)) {
        self.enter_as(class, name);
        body(self);
        self.ret();
    }

    /// Only the CALL.
    pub fn enter(&mut self, name: &str) {
        self.enter_as(self.thread.class, name);
    }

    pub fn enter_as(&mut self, class: Class, name: &str) {
        let target = self.text.function(name);
        self.execute_relative(b"\xe8", target);
        self.push_frame();
        (self.thread.ip, self.thread.class) = (Some(target), class);
    }

    /// Only the CALL, through a register.
    pub fn enter_indirectly(&mut self, name: &str) {
        let target = self.text.function(name);
        self.execute(b"\xff\xd0");
        self.push_frame();
        self.transfer(target);
    }

    /// Only the CALL, through a retpoline of three instructions.
    pub fn enter_by_retpoline(&mut self, name: &str) {
        self.enter("__x86_indirect_thunk_rax");
        let past_trap = self.text.other_way(self.ip());
        self.execute_relative(b"\xe8", past_trap);
        self.thread.ip = Some(past_trap);
        self.work(1);
        self.ret_into(name);
    }

    pub fn jump(&mut self, name: &str) {
        let target = self.text.function(name);
        self.execute_relative(b"\xe9", target);
        self.thread.ip = Some(target);
    }

    pub fn ret(&mut self) {
        self.execute(b"\xc3");
        self.pop_frame();
    }

    /// A RET to the start of a function, whose address somebody has put on the stack.
    pub fn ret_into(&mut self, name: &str) {
        let target = self.text.function(name);
        self.execute(b"\xc3");
        self.transfer(target);
    }

    /// Returns with a jump through a register.
    pub fn ret_by_jump(&mut self) {
        self.execute(b"\xff\xe0");
        self.pop_frame();
    }

    /// Moves the stack pointer past a frame, so that the next return skips it.
    pub fn drop_frame(&mut self) {
        self.work(1);
        self.thread.stack.pop();
    }

    /// Pushes the return address that lies under so many others.
    pub fn copy_frame(&mut self, depth: usize) {
        self.work(1);
        let stack = &mut self.thread.stack;
        stack.push(stack[stack.len() - 1 - depth]);
    }

    /// Makes the next return go to another place in the same function, as an exception's fixup does.
    pub fn fix_up(&mut self) {
        let frame = self.thread.stack.last_mut().unwrap();
        frame.returns_to = self.text.other_way(frame.returns_to);
    }

    /// An interrupt or exception before the next instruction. Its handler does `body` and an IRET.
    pub fn interrupt(&mut self, class: Class, handler: &str, body: impl FnOnce(&mut Self)) {
        self.begin_interrupt(class, handler);
        body(self);
        self.execute(b"\x48\xcf");
        self.pop_frame();
    }

    /// Only the way into the handler.
    pub fn begin_interrupt(&mut self, class: Class, handler: &str) {
        let (from, target) = (self.ip(), self.text.function(handler));
        self.send(|packets| packets.fup(from));
        self.push_frame();
        self.transfer(target);
        self.thread.class = class;
    }

    /// An instruction raises an exception whose handler never returns. The window ends with it.
    pub fn fatal_exception(&mut self, handler: &str) {
        const UD2: &[u8] = b"\x0f\x0b";
        let (from, class, target) = (self.ip(), self.thread.class, self.text.function(handler));
        self.text.write(from, UD2);
        self.open_window().instructions.push((from, class));
        self.expect_crash();
        self.send(|packets| packets.fup(from));
        self.transfer(target);
    }

    /// Calls a function that an fexit program hooks.
    pub fn call_with_fexit(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let class = self.thread.class;
        self.enter(name);
        self.enter_as(Class::Tracer, "bpf_trampoline_6442472345");
        self.call("__bpf_tramp_enter", |s| s.work(2));
        let rest = self.thread.stack.last().unwrap().returns_to;
        self.execute_relative(b"\xe8", rest);
        self.push_frame();
        (self.thread.ip, self.thread.class) = (Some(rest), class);
        body(self);
        self.ret();
        self.call("bpf_prog_6deef7357e7b4530_on_exit", |s| s.work(7));
        self.drop_frame();
        self.ret();
    }

    /// An IRET to the next instruction, with which the kernel serialises.
    pub fn iret_to_self(&mut self) {
        self.execute(b"\x48\xcf");
        self.transfer(self.ip());
    }

    /// The class of what follows.
    pub fn count_as(&mut self, class: Class) {
        self.thread.class = class;
    }

    fn enter_kernel(&mut self, name: &str) {
        let entry = self.text.function(name);
        self.thread.ip = Some(entry);
        self.thread.way_in.clear();
        self.send(|packets| packets.enable(entry));
    }

    fn leave_kernel(&mut self) {
        self.execute(b"\x48\x0f\x07");
        self.send(|packets| packets.raw(crate::encoder::PGD));
        self.thread.ip = None;
        if self.mode == Mode::WithEntry {
            (self.thread.window, self.thread.class) = (None, Class::Entry);
        }
    }

    fn ip(&self) -> u64 {
        self.thread.ip.expect("the thread is in user space")
    }

    fn execute(&mut self, instruction: &[u8]) {
        let address = self.ip();
        self.text.write(address, instruction);
        if self.is_tracing() {
            self.traced += 1;
            let ran = match self.thread.window {
                Some(window) => &mut self.expected[window].instructions,
                None => &mut self.thread.way_in,
            };
            ran.push((address, self.thread.class));
        }
        self.thread.ip = Some(address + instruction.len() as u64);
    }

    fn execute_relative(&mut self, opcode: &[u8], target: u64) {
        let distance = target.wrapping_sub(self.ip() + opcode.len() as u64 + 4) as u32;
        self.execute(&[opcode, &distance.to_le_bytes()].concat());
    }

    /// Goes where the code can't tell.
    fn transfer(&mut self, target: u64) {
        self.send(|packets| packets.tip(target));
        self.thread.ip = Some(target);
    }

    fn push_frame(&mut self) {
        self.thread.stack.push(Frame { returns_to: self.ip(), class: self.thread.class });
    }

    fn pop_frame(&mut self) {
        let frame = self.thread.stack.pop().expect("there is nothing to return to");
        self.transfer(frame.returns_to);
        self.thread.class = frame.class;
    }

    /// Each call gives a later time.
    fn now(&mut self) -> u64 {
        self.time += 10;
        self.time
    }

    fn stamp(&mut self) -> Stamp {
        let tid = if self.thread.tid < FIRST_FOREIGN_TID { self.thread.tid } else { 0 };
        Stamp { time: self.now(), cpu: self.thread.cpu as u32, tid }
    }
}
