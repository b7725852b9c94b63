//! The frames that were on the stack, from the calls, interrupts and returns that ran.
//!
//! gdb needs each frame's stack pointer and return address, which the call tree lacks. And here a tail
//! call replaces its caller, as it does on the real stack.

use super::Moment;
use crate::values::{Executed, Registers};
use iced_x86::{Mnemonic, Register};

/// A guard page lies between two stacks, so a longer move of the stack pointer changes the stack.
const MAX_RELEASE: u64 = 4096;

pub type FrameId = u32;

#[derive(Default)]
pub struct Frames {
    /// By frame. `None` if the window saw neither its start nor its end.
    callers: Vec<Option<Caller>>,
    top: FrameId,
    /// The top at each pause whose stack has not been returned into yet.
    suspended: Vec<FrameId>,
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub frame: FrameId,
    /// Where it goes on.
    pub pc: u64,
    pub sp: u64,
    pub link: Link,
    /// When its other registers can be read.
    pub moment: Moment,
}

/// What showed the caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Call,
    Interrupt,
    /// Only the registers that a callee preserves are then the caller's.
    Return,
}

pub fn sp_of(registers: &Registers) -> u64 {
    registers.general[Register::RSP.number()]
}

impl Frames {
    pub fn top(&self) -> FrameId {
        self.top
    }

    /// From the nearest to the outermost.
    pub fn callers(&self, id: FrameId) -> impl Iterator<Item = Caller> {
        std::iter::successors(self.caller(id), |caller| self.caller(caller.frame))
    }

    /// The trace starts or goes on, in a function that it has not seen begin.
    pub fn resume(&mut self) {
        if !self.callers.is_empty() {
            self.suspended.push(self.top);
        }
        self.push(None);
    }

    /// The handler's first instruction is at `moment`, and the interrupted code was at `pc` and `sp`.
    pub fn interrupt(&mut self, moment: Moment, pc: u64, sp: u64) {
        self.push(Some(Caller { frame: self.top, pc, sp, link: Link::Interrupt, moment }));
    }

    /// Takes an instruction that retired. Returns whether it ended an interrupt.
    pub fn follow(&mut self, moment: Moment, executed: &Executed) -> bool {
        let Executed { instruction, before, after, accesses, .. } = executed;
        let (old_sp, sp) = (sp_of(before), sp_of(after));
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            let pc = instruction.next_ip();
            self.push(Some(Caller { frame: self.top, pc, sp: old_sp, link: Link::Call, moment }));
            return false;
        }
        let is_iret = instruction.mnemonic() == Mnemonic::Iretq;
        let returns = is_iret || instruction.mnemonic() == Mnemonic::Ret;
        let popped = accesses.iter().find(|access| returns && access.address == old_sp);
        match (self.caller(self.top), popped.map(|access| access.value)) {
            (None, Some(pc)) => return self.return_to_unseen(moment, pc, sp),
            (Some(_), _) if is_iret => return self.leave_interrupt(sp),
            (Some(caller), Some(pc)) if caller.link == Link::Call && caller.pc == pc => {
                self.top = caller.frame;
            }
            _ => self.release(old_sp, sp),
        }
        false
    }

    fn push(&mut self, caller: Option<Caller>) {
        self.top = self.callers.len() as FrameId;
        self.callers.push(caller);
    }

    fn caller(&self, id: FrameId) -> Option<Caller> {
        self.callers[id as usize]
    }

    /// Thunks drop or overwrite return addresses, so a frame also ends when its own is released.
    fn release(&mut self, old_sp: u64, sp: u64) {
        while let Some(caller) = self.caller(self.top)
            && caller.link == Link::Call
            && old_sp < caller.sp
            && caller.sp <= sp
            && sp - old_sp <= MAX_RELEASE
        {
            self.top = caller.frame;
        }
    }

    /// The kernel also uses IRET just to serialize, and then the stack pointer is no interrupt's.
    fn leave_interrupt(&mut self, sp: u64) -> bool {
        let interrupted = self.callers(self.top).find(|caller| caller.link == Link::Interrupt);
        let Some(caller) = interrupted.filter(|caller| caller.sp == sp) else { return false };
        self.top = caller.frame;
        true
    }

    /// The return tells who the caller was all along: a frame from before a pause, or a new one.
    fn return_to_unseen(&mut self, moment: Moment, pc: u64, sp: u64) -> bool {
        let returning = self.top as usize;
        let known = (0..self.suspended.len()).rev().find_map(|pause| {
            let mut callers = self.callers(self.suspended[pause]);
            Some((pause, callers.find(|caller| (caller.pc, caller.sp) == (pc, sp))?))
        });
        let caller = match known {
            Some((pause, caller)) => {
                self.suspended.truncate(pause);
                caller
            }
            None => {
                self.push(None);
                Caller { frame: self.top, pc, sp, link: Link::Return, moment }
            }
        };
        self.callers[returning] = Some(caller);
        self.top = caller.frame;
        caller.link == Link::Interrupt
    }
}
