//! A small BPF assembler, so that the programs need neither clang nor a nightly compiler.

/// R0 holds results. R1 to R5 hold arguments and don't survive a call; R6 to R9 do.
#[derive(Clone, Copy, Debug)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R6 = 6,
    R7,
    R8,
    R9,
    Stack,
}

/// A register plus an offset in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Place(pub Register, pub i16);

impl Register {
    /// The place of a 64-bit word in what the register points to.
    pub fn word(self, index: usize) -> Place {
        Place(self, (8 * index).try_into().expect("a word within an instruction's reach"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    SignedShiftRight = 0xc0,
}

/// Comparisons are unsigned.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    Eq = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    Ne = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
}

impl Test {
    fn opposite(self) -> Self {
        match self {
            Self::Eq => Self::Ne,
            Self::Ne => Self::Eq,
            Self::Above => Self::AtMost,
            Self::AtMost => Self::Above,
            Self::AtLeast => Self::Below,
            Self::Below => Self::AtLeast,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Width {
    U32 = 0x00,
    U8 = 0x10,
    U64 = 0x18,
}

#[derive(Clone, Copy, Debug)]
pub enum Helper {
    MapLookup = 1,
    MapUpdate = 2,
    MapDelete = 3,
    MonotonicNs = 5,
    CurrentCpu = 8,
    CurrentIds = 14,
    CurrentComm = 16,
    ReadCounter = 22,
    CurrentTask = 35,
    ReadCounterAndTimes = 55,
    ReadKernel = 113,
    CurrentIdsInNamespace = 120,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct Label(usize);

/// Where every program ends.
pub const DONE: Label = Label(0);

// The classes of instruction, and their modes.
const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_NUMBER: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC: u8 = 0xdb;
const ARITHMETIC: u8 = 0x07;
const MOVE: u8 = 0xb7;
const JUMP: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FROM_REGISTER: u8 = 0x08;

pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    /// Assembles a program that returns `result` when it reaches [`DONE`]. R1 starts as its context.
    pub fn program(result: i32, body: impl FnOnce(&mut Self)) -> Vec<Instruction> {
        let mut this = Self { code: Vec::new(), labels: vec![0], jumps: Vec::new() };
        body(&mut this);
        this.labels[DONE.0] = this.code.len();
        this.finish_with(result);
        for (at, label) in this.jumps {
            let distance = this.labels[label.0] - at - 1;
            this.code[at].offset = distance.try_into().expect("a jump within reach");
        }
        this.code
    }

    pub fn finish_with(&mut self, result: i32) {
        self.set(Register::R0, result);
        self.emit(EXIT, Register::R0, 0, 0, 0);
    }

    pub fn set(&mut self, to: Register, value: impl Into<Operand>) {
        self.with_operand(MOVE, to, value.into());
    }

    pub fn set_wide(&mut self, to: Register, value: u64) {
        self.wide(to, 0, value);
    }

    /// Makes a register name a map, for a helper.
    pub fn set_map(&mut self, to: Register, descriptor: i32) {
        self.wide(to, 1, descriptor as u64);
    }

    /// Makes a register point to the only value of an array.
    pub fn set_map_value(&mut self, to: Register, descriptor: i32) {
        self.wide(to, 2, descriptor as u64);
    }

    pub fn set_address(&mut self, to: Register, Place(base, offset): Place) {
        self.set(to, base);
        self.apply(Op::Add, to, i32::from(offset));
    }

    pub fn apply(&mut self, op: Op, to: Register, value: impl Into<Operand>) {
        self.with_operand(ARITHMETIC | op as u8, to, value.into());
    }

    pub fn load(&mut self, to: Register, from: Place) {
        self.load_as(Width::U64, to, from);
    }

    pub fn load_as(&mut self, width: Width, to: Register, Place(base, offset): Place) {
        self.emit(LOAD | width as u8, to, base as u8, offset, 0);
    }

    pub fn store(&mut self, to: Place, value: impl Into<Operand>) {
        self.store_as(Width::U64, to, value);
    }

    pub fn store_as(
        &mut self,
        width: Width,
        Place(base, offset): Place,
        value: impl Into<Operand>,
    ) {
        match value.into() {
            Operand::Register(from) => self.emit(STORE | width as u8, base, from as u8, offset, 0),
            Operand::Number(number) => {
                self.emit(STORE_NUMBER | width as u8, base, 0, offset, number)
            }
        }
    }

    /// Changes a word that no other CPU touches. Uses R4.
    pub fn update(&mut self, op: Op, place: Place, value: Register) {
        self.load(Register::R4, place);
        self.apply(op, Register::R4, value);
        self.store(place, Register::R4);
    }

    pub fn add_atomically(&mut self, Place(base, offset): Place, value: Register) {
        self.emit(ATOMIC, base, value as u8, offset, 0);
    }

    /// Also leaves the word's earlier content in `value`.
    pub fn fetch_and_add(&mut self, Place(base, offset): Place, value: Register) {
        self.emit(ATOMIC, base, value as u8, offset, 1);
    }

    /// Stores `value` if the word equals R0, and leaves the word's earlier content in R0.
    pub fn compare_and_exchange(&mut self, Place(base, offset): Place, value: Register) {
        self.emit(ATOMIC, base, value as u8, offset, 0xf1);
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(CALL, Register::R0, 0, 0, helper as i32);
    }

    pub fn leave_if(&mut self, end: Label, left: Register, test: Test, right: impl Into<Operand>) {
        self.jumps.push((self.code.len(), end));
        self.with_operand(JUMP | test as u8, left, right.into());
    }

    pub fn leave(&mut self, end: Label) {
        self.jumps.push((self.code.len(), end));
        self.emit(JUMP, Register::R0, 0, 0, 0);
    }

    /// Code that can be left early, by the label that `body` is given.
    pub fn block(&mut self, body: impl FnOnce(&mut Self, Label)) {
        let end = Label(self.labels.len());
        self.labels.push(0);
        body(self, end);
        self.labels[end.0] = self.code.len();
    }

    pub fn when(
        &mut self,
        left: Register,
        test: Test,
        right: impl Into<Operand>,
        body: impl FnOnce(&mut Self),
    ) {
        self.block(|this, end| {
            this.leave_if(end, left, test.opposite(), right);
            body(this);
        });
    }

    fn with_operand(&mut self, code: u8, to: Register, operand: Operand) {
        match operand {
            Operand::Register(from) => self.emit(code | FROM_REGISTER, to, from as u8, 0, 0),
            Operand::Number(number) => self.emit(code, to, 0, 0, number),
        }
    }

    fn wide(&mut self, to: Register, kind: u8, value: u64) {
        self.emit(LOAD_WIDE, to, kind, 0, value as i32);
        self.emit(0, Register::R0, 0, 0, (value >> 32) as i32);
    }

    fn emit(&mut self, code: u8, to: Register, from: u8, offset: i16, immediate: i32) {
        self.code.push(Instruction { code, registers: from << 4 | to as u8, offset, immediate });
    }
}
