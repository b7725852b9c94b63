//! Some bytes of a register or of memory.

use iced_x86::{Instruction, InstructionInfoFactory, OpAccess, Register};

/// Up to 8 bytes that hold one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub home: Home,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    /// A general register by its number, from a byte on.
    Register {
        number: usize,
        offset: u64,
    },
    Memory(u64),
}

impl Cell {
    /// `register` is a general register of any width.
    pub fn register(register: Register) -> Self {
        let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
        let home = Home::Register { number: number_of(register), offset: is_high.into() };
        Self { home, size: register.size() as u64 }
    }

    pub fn memory(address: u64, size: u64) -> Self {
        Self { home: Home::Memory(address), size }
    }

    /// At most `size` of its bytes, from `offset` on. `None` if it ends before that.
    pub fn part(self, offset: u64, size: u64) -> Option<Self> {
        let home = match self.home {
            Home::Register { number, offset: own } => {
                Home::Register { number, offset: own + offset }
            }
            Home::Memory(address) => Home::Memory(address.wrapping_add(offset)),
        };
        (offset < self.size).then(|| Self { home, size: size.min(self.size - offset) })
    }

    /// Its low bytes.
    pub fn low(self, size: u64) -> Self {
        Self { size: size.min(self.size), ..self }
    }

    pub fn address(self) -> Option<u64> {
        match self.home {
            Home::Memory(address) => Some(address),
            Home::Register { .. } => None,
        }
    }

    /// Where it starts: in its register, or in memory.
    pub fn start(self) -> u64 {
        match self.home {
            Home::Register { offset, .. } => offset,
            Home::Memory(address) => address,
        }
    }

    pub fn is_in(self, register: Register) -> bool {
        matches!(self.home, Home::Register { number, .. } if number == number_of(register))
    }
}

/// The registers that pass a function's first arguments.
pub const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

pub fn number_of(register: Register) -> usize {
    register.full_register().number()
}

/// The general registers that an instruction may change. A write of 32 bits clears the rest.
pub fn outputs(info: &mut InstructionInfoFactory, instruction: &Instruction) -> Vec<Cell> {
    let whole =
        |register: Register| if register.size() < 4 { register } else { register.full_register() };
    let used = info.info(instruction).used_registers().iter();
    let written = used.filter(|used| used.register().is_gpr() && is_write(used.access()));
    written.map(|used| Cell::register(whole(used.register()))).collect()
}

pub fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}
