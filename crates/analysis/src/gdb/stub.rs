//! gdb's remote protocol, on top of a session.

use super::arch::{Snapshot, X86_64};
use super::cursor::{Direction, Reach, Stop, Watched};
use super::session::Session;
use anyhow::{Context, Result};
use gdbstub::common::Signal;
use gdbstub::conn::{Connection, ConnectionExt};
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, SingleThreadStopReason};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::base::singlethread::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::section_offsets::{Offsets, SectionOffsets, SectionOffsetsOps};
use gdbstub::target::{Target, TargetError, TargetResult};
use std::convert::Infallible;
use std::io::{self, BufRead, Write};

/// More than any object that is worth watching.
const MAX_WATCHED: u64 = 16 << 20;

impl Session<'_> {
    /// Answers gdb until it disconnects.
    pub fn serve(self, input: &mut dyn BufRead, output: &mut dyn Write) -> Result<()> {
        let mut stub = Stub { session: self, motion: (Direction::Forwards, Reach::Unlimited) };
        let pipe = Pipe { input, output: io::BufWriter::new(output) };
        match GdbStub::new(pipe).run_blocking::<Stub<'_>>(&mut stub) {
            // It has closed the pipe.
            Err(error) if error.is_connection_error() => Ok(()),
            ended => ended.map(drop).context("the input is not gdb's remote protocol"),
        }
    }
}

struct Pipe<'a> {
    input: &'a mut dyn BufRead,
    output: io::BufWriter<&'a mut dyn Write>,
}

impl Connection for Pipe<'_> {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.output.write_all(&[byte])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl ConnectionExt for Pipe<'_> {
    fn read(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        Ok(byte[0])
    }

    /// Every motion ends at once, so nothing has to be read during one.
    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(None)
    }
}

struct Stub<'a> {
    session: Session<'a>,
    /// What gdb asked for last.
    motion: (Direction, Reach),
}

impl Stub<'_> {
    fn plan(&mut self, direction: Direction, reach: Reach) -> Result<(), Infallible> {
        self.motion = (direction, reach);
        Ok(())
    }
}

impl<'a> BlockingEventLoop for Stub<'a> {
    type Target = Self;
    type Connection = Pipe<'a>;
    type StopReason = SingleThreadStopReason<u64>;

    fn wait_for_stop_reason(
        stub: &mut Self,
        _: &mut Pipe<'a>,
    ) -> Result<Event<Self::StopReason>, WaitForStopReasonError<Infallible, io::Error>> {
        let bound = |pos| SingleThreadStopReason::ReplayLog { tid: Some(()), pos };
        let (direction, reach) = &stub.motion;
        Ok(Event::TargetStopped(match stub.session.go(*direction, reach) {
            Stop::Stepped => {
                SingleThreadStopReason::SignalWithThread { tid: (), signal: Signal::SIGTRAP }
            }
            Stop::Breakpoint => SingleThreadStopReason::SwBreak(()),
            Stop::Watchpoint(kind, touch) => {
                SingleThreadStopReason::Watch { tid: (), kind, addr: touch.address }
            }
            Stop::Bound(Direction::Forwards) => bound(ReplayLogPosition::End),
            Stop::Bound(Direction::Backwards) => bound(ReplayLogPosition::Begin),
        }))
    }

    fn on_interrupt(_: &mut Self) -> Result<Option<Self::StopReason>, Infallible> {
        Ok(Some(SingleThreadStopReason::Signal(Signal::SIGINT)))
    }
}

impl Target for Stub<'_> {
    type Arch = X86_64;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, X86_64, Infallible> {
        BaseOps::SingleThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }

    fn support_section_offsets(&mut self) -> Option<SectionOffsetsOps<'_, Self>> {
        if self.session.debuggee.kernel_text.is_some() { Some(self) } else { None }
    }
}

/// The past can't be changed, so every write is refused.
impl SingleThreadBase for Stub<'_> {
    fn read_registers(&mut self, registers: &mut Snapshot) -> TargetResult<(), Self> {
        *registers = self.session.registers();
        Ok(())
    }

    fn write_registers(&mut self, _: &Snapshot) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        match self.session.read(address, buffer) {
            0 => Err(TargetError::NonFatal),
            known => Ok(known),
        }
    }

    fn write_addrs(&mut self, _: u64, _: &[u8]) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn support_resume(&mut self) -> Option<SingleThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadResume for Stub<'_> {
    fn resume(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        self.plan(Direction::Forwards, Reach::Unlimited)
    }

    fn support_single_step(&mut self) -> Option<SingleThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_range_step(&mut self) -> Option<SingleThreadRangeSteppingOps<'_, Self>> {
        Some(self)
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, (), Self>> {
        Some(self)
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, (), Self>> {
        Some(self)
    }
}

impl SingleThreadSingleStep for Stub<'_> {
    fn step(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        self.plan(Direction::Forwards, Reach::Step(0..0))
    }
}

impl SingleThreadRangeStepping for Stub<'_> {
    fn resume_range_step(&mut self, start: u64, end: u64) -> Result<(), Infallible> {
        self.plan(Direction::Forwards, Reach::Step(start..end))
    }
}

impl ReverseStep<()> for Stub<'_> {
    fn reverse_step(&mut self, (): ()) -> Result<(), Infallible> {
        self.plan(Direction::Backwards, Reach::Step(0..0))
    }
}

impl ReverseCont<()> for Stub<'_> {
    fn reverse_cont(&mut self) -> Result<(), Infallible> {
        self.plan(Direction::Backwards, Reach::Unlimited)
    }
}

impl Breakpoints for Stub<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_breakpoint(&mut self) -> Option<HwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.session.cursor.add_breakpoint(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.session.cursor.remove_breakpoint(address))
    }
}

/// Those who debug live kernels type `hbreak` by habit.
impl HwBreakpoint for Stub<'_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Stub<'_> {
    fn add_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        self.session.cursor.watch(watched(address, length, kind).ok_or(TargetError::NonFatal)?);
        Ok(true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        Ok(watched(address, length, kind).is_some_and(|it| self.session.cursor.unwatch(&it)))
    }
}

fn watched(address: u64, length: u64, kind: WatchKind) -> Option<Watched> {
    let last = address.checked_add(length.checked_sub(1)?)?;
    (length <= MAX_WATCHED).then_some(Watched { addresses: address..=last, kind })
}

impl MonitorCmd for Stub<'_> {
    fn handle_monitor_cmd(
        &mut self,
        command: &[u8],
        mut out: ConsoleOutput<'_>,
    ) -> Result<(), Infallible> {
        out.write_raw(self.session.monitor(&String::from_utf8_lossy(command)).as_bytes());
        Ok(())
    }
}

/// With this, gdb moves a vmlinux that it was started with to where KASLR put the kernel.
impl SectionOffsets for Stub<'_> {
    fn get_section_offsets(&mut self) -> Result<Offsets<u64>, Infallible> {
        let text_seg = self.session.debuggee.kernel_text.unwrap_or_default();
        Ok(Offsets::Segments { text_seg, data_seg: None })
    }
}
