//! A window's whole past, which can be asked about any moment without replaying it again.

mod build;
mod frames;
mod memory;
mod registers;

pub use memory::{Source, Touch};

use crate::values::Registers;
use frames::{FrameId, Frames, Link, sp_of};
use iced_x86::Register;
use memory::MemoryHistory;
use ptslice_decoder::{Class, View};
use registers::RegisterHistory;
use std::ops::{Range, RangeInclusive};

/// The time just before an instruction. They count from 0, and include those that did not retire.
pub type Moment = u32;

/// It has at least one moment.
pub struct History {
    instructions: Vec<Place>,
    registers: RegisterHistory,
    memory: MemoryHistory,
    frames: Frames,
    /// Each with the moment from which it holds.
    views: Vec<(Moment, View)>,
    stretches: Vec<Stretch>,
    /// Why it ends before the window does.
    pub early_end: Option<String>,
}

/// An instruction in its turn.
#[derive(Clone, Copy)]
pub struct Place {
    pub pc: u64,
    frame: FrameId,
    pub class: Class,
    pub is_thunk: bool,
    pub begins_interrupt: bool,
    pub ends_interrupt: bool,
}

/// A time without a pause in the trace.
#[derive(Clone, PartialEq)]
pub struct Stretch {
    pub moments: Range<Moment>,
    pub cpu: u32,
}

/// One level of a backtrace.
pub struct Level {
    pub pc: u64,
    pub sp: u64,
    /// In the CPU's order. `sp` overrides its entry.
    pub general: [Option<u64>; 16],
    pub gs_base: u64,
}

impl History {
    pub fn places(&self) -> &[Place] {
        &self.instructions
    }

    pub fn place(&self, moment: Moment) -> Place {
        self.instructions[moment as usize]
    }

    pub fn registers(&self, moment: Moment) -> Registers {
        self.registers.at(moment)
    }

    pub fn view(&self, moment: Moment) -> View {
        self.views[self.views.partition_point(|&(start, _)| start <= moment) - 1].1
    }

    pub fn stretch(&self, moment: Moment) -> &Stretch {
        &self.stretches[self.stretches.partition_point(|stretch| stretch.moments.end <= moment)]
    }

    /// `None` unless the window's accesses show it.
    pub fn byte(&self, moment: Moment, address: u64) -> Option<u8> {
        self.memory.byte(address, moment, &self.stretch(moment).moments)
    }

    pub fn touches(&self, addresses: RangeInclusive<u64>, wanted: &[Source]) -> Vec<Touch> {
        self.memory.touches(addresses, wanted)
    }

    /// From the innermost level to the outermost that the window shows.
    pub fn backtrace(&self, moment: Moment) -> impl Iterator<Item = Level> {
        use Register::{R12, R13, R14, R15, RBP, RBX};
        let Place { pc, frame, .. } = self.place(moment);
        let now = self.registers(moment);
        let innermost = frames::Caller { frame, pc, sp: sp_of(&now), link: Link::Call, moment };
        let callers = std::iter::once(innermost).chain(self.frames.callers(frame));
        callers.map(move |it| {
            let mut general = self.registers(it.moment).general.map(Some);
            if it.link == Link::Return {
                let all = std::mem::take(&mut general);
                for preserved in [RBX, RBP, R12, R13, R14, R15].map(Register::number) {
                    general[preserved] = all[preserved];
                }
            }
            Level { pc: it.pc, sp: it.sp, general, gs_base: now.gs_base }
        })
    }
}
