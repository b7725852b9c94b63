//! Skipping an instruction in QEMU 10.2, whose plugins can't set the pc.
//!
//! The unit has answered a CPUID or an RDPMC, and QEMU runs it all the same. The next callback then
//! puts back what that changed: the four registers of CPUID, or, since QEMU takes RDPMC for an invalid
//! opcode, the entry into the exception's handler, of which nothing has run by then.

use crate::machine::Machine;
use crate::machine::Register::{self, Cs, Rax, Rbx, Rcx, Rdx, Rflags, Rip, Rsp, Ss};
use crate::run::{Intercept, Kind};

const CHANGED_BY_CPUID: [Register; 4] = [Rax, Rbx, Rcx, Rdx];
/// SS comes last, because QEMU takes the privilege level from it.
const CHANGED_BY_A_FAULT: [Register; 4] = [Rsp, Rflags, Cs, Ss];

pub struct Undo {
    registers: [(Register, u64); 4],
    /// Where to go on after a fault.
    next: Option<u64>,
}

impl Undo {
    /// Call this once the answer is in the registers. `next` is the address after the instruction.
    pub fn prepare(machine: &mut impl Machine, instruction: Kind, next: u64) -> Self {
        let faults = instruction == Kind::Intercepted(Intercept::Rdpmc);
        let changed = if faults { CHANGED_BY_A_FAULT } else { CHANGED_BY_CPUID };
        Self {
            registers: changed.map(|register| (register, machine.register(register))),
            next: if faults { Some(next) } else { None },
        }
    }

    /// If so, the next exception and the frame that it pushes are none of the guest's.
    pub fn is_of_a_fault(&self) -> bool {
        self.next.is_some()
    }

    pub fn apply(&self, machine: &mut impl Machine) {
        if let Some(next) = self.next {
            machine.set_register(Rip, next);
        }
        for (register, value) in self.registers {
            machine.set_register(register, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;

    /// The registers after an instruction that QEMU ran by writing 99 to `changed`.
    fn undone(what: Intercept, changed: &[Register]) -> Fake {
        let mut machine = Fake { registers: std::array::from_fn(|n| n as u64), ..Fake::default() };
        let undo = Undo::prepare(&mut machine, Kind::Intercepted(what), 0x1002);
        changed.iter().for_each(|&register| machine.set_register(register, 99));
        undo.apply(&mut machine);
        machine
    }

    #[test]
    fn cpuid_keeps_the_answer_and_an_interrupt_that_came_after_it() {
        let mut machine = undone(Intercept::Cpuid, &[Rax, Rcx, Rdx, Rbx, Rsp, Rip]);
        assert_eq!(machine.registers[..5], [0, 1, 2, 3, 99]);
        assert_eq!(machine.register(Rip), 99);
    }

    #[test]
    fn rdpmc_leaves_the_handler_for_the_next_instruction() {
        let mut machine = undone(Intercept::Rdpmc, &[Rip, Rsp, Rflags, Cs, Ss]);
        assert_eq!(machine.register(Rip), 0x1002);
        assert!(!machine.registers.contains(&99));
    }
}
