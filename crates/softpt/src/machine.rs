//! What the units need from the emulator.

/// Each has the number of its name in [`Register::NAMES`].
#[derive(Clone, Copy)]
pub enum Register {
    Rax,
    Rcx,
    Rdx,
    Rbx,
    Rsp,
    Rdi = 7,
    Rip = 17,
    Cs,
    Cr0,
    Cr3,
    Cr4,
    Ss,
    Rflags,
}

impl Register {
    /// QEMU's names. The log of values has those before RIP.
    pub const NAMES: [&str; 24] = [
        "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12",
        "r13", "r14", "r15", "gs_base", "rip", "cs", "cr0", "cr3", "cr4", "ss", "eflags",
    ];
}

/// This bit matters only while TS is set, which Linux never does. But QEMU keeps separate translations
/// for its two values. So it is cleared while a CPU needs the slower ones, which call back more often.
pub const CR0_MP: u64 = 1 << 1;

/// One emulated CPU and the memory around it.
pub trait Machine {
    fn numbered_register(&mut self, number: usize) -> u64;
    fn register(&mut self, register: Register) -> u64 {
        self.numbered_register(register as usize)
    }
    fn set_register(&mut self, register: Register, value: u64);
    /// A number of up to 8 bytes.
    fn read_physical(&mut self, address: u64, size: usize) -> Option<u64>;
    /// None unless all its pages are present.
    fn read_virtual(&mut self, address: u64, length: usize) -> Option<&[u8]>;
    /// Bytes in the page of the access that is being reported. None for a device, which a read may disturb.
    fn read_near_access(&mut self, address: u64, length: usize) -> Option<&[u8]>;
    /// False if no memory is there.
    fn write_physical(&mut self, address: u64, bytes: &[u8]) -> bool;
    /// False unless all its pages are present. They need not be writable.
    fn write_virtual(&mut self, address: u64, bytes: &[u8]) -> bool;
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
        pub registers: [u64; Register::NAMES.len()],
        pub memory: Vec<u8>,
        pub tsc: u64,
        pub pmis: u32,
    }

    impl Default for Fake {
        fn default() -> Self {
            Self { registers: Default::default(), memory: vec![0; 0x10000], tsc: 0, pmis: 0 }
        }
    }

    impl Machine for Fake {
        fn numbered_register(&mut self, number: usize) -> u64 {
            self.registers[number]
        }
        fn set_register(&mut self, register: Register, value: u64) {
            self.registers[register as usize] = value;
        }
        fn read_physical(&mut self, address: u64, size: usize) -> Option<u64> {
            let mut bytes = [0; 8];
            bytes[..size].copy_from_slice(self.read_virtual(address, size)?);
            Some(u64::from_le_bytes(bytes))
        }
        fn read_virtual(&mut self, address: u64, length: usize) -> Option<&[u8]> {
            self.memory.get(address as usize..)?.get(..length)
        }
        fn read_near_access(&mut self, address: u64, length: usize) -> Option<&[u8]> {
            self.read_virtual(address, length)
        }
        fn write_physical(&mut self, address: u64, bytes: &[u8]) -> bool {
            let place = self.memory.get_mut(address as usize..address as usize + bytes.len());
            place.map(|place| place.copy_from_slice(bytes)).is_some()
        }
        fn write_virtual(&mut self, address: u64, bytes: &[u8]) -> bool {
            self.write_physical(address, bytes)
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
