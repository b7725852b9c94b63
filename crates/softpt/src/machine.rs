//! What the units need from the emulator.

#[derive(Clone, Copy)]
pub enum Register {
    Rax,
    Rbx,
    Rcx,
    Rdx,
    Rip,
    Cs,
    Cr3,
    Cr4,
}

impl Register {
    /// QEMU's names, in the order of the variants.
    pub const NAMES: [&str; 8] = ["rax", "rbx", "rcx", "rdx", "rip", "cs", "cr3", "cr4"];
}

/// One emulated CPU and the memory around it.
pub trait Machine {
    fn register(&mut self, register: Register) -> u64;
    fn set_register(&mut self, register: Register, value: u64);
    fn read_physical(&mut self, address: u64) -> Option<u64>;
    /// None unless all its pages are present.
    fn read_virtual(&mut self, address: u64, length: usize) -> Option<&[u8]>;
    /// False if no memory is there.
    fn write_physical(&mut self, address: u64, bytes: &[u8]) -> bool;
    /// The guest's time stamp counter.
    fn tsc(&mut self) -> u64;
    /// Tells the clock what the guest's RDTSC has just returned.
    fn saw_tsc(&mut self, value: u64);
    fn raise_pmi(&mut self);
}

/// The processor state that decides whether an instruction is traced or counted.
#[derive(Clone, Copy, Default)]
pub struct Context {
    pub user: bool,
    pub compat: bool,
    pub cr3: u64,
}

impl Context {
    pub fn of(machine: &mut impl Machine) -> Self {
        // QEMU shows the selector but not its descriptor, so 32-bit code is known by Linux's choice.
        const LINUX_USER32_CS: u64 = 0x23;
        let cs = machine.register(Register::Cs);
        let cr3 = machine.register(Register::Cr3);
        Self { user: cs & 3 != 0, compat: cs == LINUX_USER32_CS, cr3 }
    }
}

#[cfg(test)]
pub mod fake {
    use super::{Machine, Register};

    pub struct Fake {
        pub registers: [u64; 8],
        pub memory: Vec<u8>,
        pub tsc: u64,
        pub pmis: u32,
    }

    impl Default for Fake {
        fn default() -> Self {
            Self { registers: [0; 8], memory: vec![0; 0x10000], tsc: 0, pmis: 0 }
        }
    }

    impl Machine for Fake {
        fn register(&mut self, register: Register) -> u64 {
            self.registers[register as usize]
        }
        fn set_register(&mut self, register: Register, value: u64) {
            self.registers[register as usize] = value;
        }
        fn read_physical(&mut self, address: u64) -> Option<u64> {
            Some(u64::from_le_bytes(*self.memory.get(address as usize..)?.first_chunk()?))
        }
        fn read_virtual(&mut self, address: u64, length: usize) -> Option<&[u8]> {
            self.memory.get(address as usize..)?.get(..length)
        }
        fn write_physical(&mut self, address: u64, bytes: &[u8]) -> bool {
            let place = self.memory.get_mut(address as usize..address as usize + bytes.len());
            place.map(|place| place.copy_from_slice(bytes)).is_some()
        }
        fn tsc(&mut self) -> u64 {
            self.tsc
        }
        fn saw_tsc(&mut self, _: u64) {}
        fn raise_pmi(&mut self) {
            self.pmis += 1;
        }
    }
}
