//! What registers and memory may have held. The trace has no data, but it has every instruction, so
//! constants can be followed from where they are made; all else is a nameless value plus an offset.

use iced_x86::{
    ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A value that may be more things than this is unknown.
const MAX_GUESSES: usize = 8;
const CONSTANT: u32 = 0;
const STACK: u32 = 1;
const SEGMENT: u32 = 2;
pub const SCRATCH: [Register; 9] = [
    Register::RAX,
    Register::RCX,
    Register::RDX,
    Register::RSI,
    Register::RDI,
    Register::R8,
    Register::R9,
    Register::R10,
    Register::R11,
];

/// One thing that a value may be. Places are indexes into the instructions that were run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guess {
    /// Which unknown quantity `offset` is added to.
    base: u32,
    offset: u64,
    /// Where it was made.
    pub made: usize,
    /// The first instruction that picked it by the flags.
    pub picked: Option<usize>,
    /// Where it, or what it was computed from, was read from memory that others may write.
    pub loaded: Option<usize>,
}

impl Guess {
    pub fn constant(&self) -> Option<u64> {
        (self.base == CONSTANT).then_some(self.offset)
    }

    /// As an `int` or as a `long`.
    pub fn errno(&self) -> Option<u32> {
        let value = self.constant().filter(|value| matches!(value >> 32, 0 | 0xffff_ffff))?;
        ptslice_decoder::syscall::errno_of((value as i32).into())
    }
}

pub type Value = Rc<[Guess]>;

/// The operands of the instruction that last set the flags.
#[derive(Clone)]
pub struct Test {
    pub operands: Vec<Value>,
    instruction: Instruction,
}

pub struct Machine {
    registers: [Value; 16],
    /// By base and offset, with the size.
    memory: BTreeMap<(u32, u64), (usize, Value)>,
    pub test: Option<Test>,
    /// The instruction that is being run.
    at: usize,
    last_base: u32,
    info: InstructionInfoFactory,
}

impl Machine {
    pub fn new() -> Self {
        let registers = std::array::from_fn(|_| Value::default());
        let (memory, info) = (BTreeMap::new(), InstructionInfoFactory::new());
        let mut machine = Self { registers, memory, test: None, at: 0, last_base: SEGMENT, info };
        machine.registers = std::array::from_fn(|_| machine.unknown(None));
        machine.registers[Register::RSP.number()] = Rc::new([machine.guess(STACK, 0)]);
        machine
    }

    pub fn register(&self, register: Register) -> Value {
        self.registers[register.full_register().number()].clone()
    }

    /// A function that isn't followed returns.
    pub fn skip_callee(&mut self) {
        for register in SCRATCH {
            self.registers[register.number()] = self.unknown(None);
        }
        self.move_stack(8);
        self.test = None;
    }

    pub fn run(&mut self, at: usize, instruction: &Instruction) {
        self.at = at;
        let operands: Vec<_> =
            (0..instruction.op_count()).map(|n| self.read(instruction, n)).collect();
        let is_with_itself = instruction.op1_kind() == OpKind::Register
            && instruction.op0_register() == instruction.op1_register();
        match (instruction.mnemonic(), &operands[..]) {
            (Mnemonic::Mov | Mnemonic::Movzx, [_, source]) => {
                self.write(instruction, 0, source.clone())
            }
            (Mnemonic::Movsx | Mnemonic::Movsxd, [_, source]) => {
                self.write(instruction, 0, signed(source, size(instruction, 1)));
            }
            (Mnemonic::Cdqe, _) => self.registers[0] = signed(&self.registers[0], 4),
            (Mnemonic::Lea, _) => {
                let address = self.address(instruction);
                self.write(instruction, 0, address);
            }
            (Mnemonic::Xchg, [a, b]) => {
                self.write(instruction, 0, b.clone());
                self.write(instruction, 1, a.clone());
            }
            (Mnemonic::Push, [value]) => {
                self.move_stack(-8);
                self.store(&self.register(Register::RSP), 8, value.clone());
            }
            (Mnemonic::Pop, _) => self.pop(instruction, None),
            (Mnemonic::Leave, _) => {
                self.registers[Register::RSP.number()] = self.register(Register::RBP);
                self.pop(instruction, Some(Register::RBP));
            }
            (Mnemonic::Xor | Mnemonic::Sub, _) if is_with_itself => {
                self.write(instruction, 0, Rc::new([self.guess(CONSTANT, 0)]));
            }
            (Mnemonic::Sbb, _) if is_with_itself => {
                self.write(instruction, 0, self.either(u64::MAX))
            }
            (_, [_]) if is_picked_by_flags(instruction) => {
                self.write(instruction, 0, self.either(1))
            }
            (_, [old, new]) if is_picked_by_flags(instruction) => {
                let value = self.choose(instruction.condition_code(), old, new);
                self.write(instruction, 0, value);
            }
            _ => match self.compute(instruction, &operands) {
                Some(value) => self.write(instruction, 0, value),
                None => self.forget_what_is_written(instruction, &operands),
            },
        }
        if instruction.rflags_modified() != 0 {
            self.test = Some(Test { operands, instruction: *instruction });
        }
    }

    /// An instruction faulted for good, after doing any part of its work.
    pub fn abort(&mut self, at: usize, instruction: &Instruction) {
        self.at = at;
        for register in written(&mut self.info, instruction) {
            self.registers[register.number()] = self.unknown(None);
        }
    }

    fn guess(&self, base: u32, offset: u64) -> Guess {
        Guess { base, offset, made: self.at, picked: None, loaded: None }
    }

    fn unknown(&mut self, loaded: Option<usize>) -> Value {
        self.last_base += 1;
        Rc::new([Guess { loaded, ..self.guess(self.last_base, 0) }])
    }

    /// 0 or `other`, as the flags have it.
    fn either(&self, other: u64) -> Value {
        Rc::new(
            [0, other].map(|value| Guess { picked: Some(self.at), ..self.guess(CONSTANT, value) }),
        )
    }

    fn choose(&mut self, condition: ConditionCode, old: &Value, new: &Value) -> Value {
        let sides = match self.test.as_ref().and_then(|test| test.holds(condition)) {
            Some(true) => vec![new],
            Some(false) => vec![old],
            None => vec![old, new],
        };
        let pick = |guess: &Guess| Guess { picked: guess.picked.or(Some(self.at)), ..*guess };
        let mut guesses: Vec<_> =
            sides.into_iter().flat_map(|side| side.iter()).map(pick).collect();
        guesses.dedup();
        if guesses.len() > MAX_GUESSES { self.unknown(None) } else { guesses.into() }
    }

    fn compute(&mut self, instruction: &Instruction, operands: &[Value]) -> Option<Value> {
        let (mnemonic, bits) =
            (instruction.mnemonic(), 8 * size(instruction, 0).clamp(1, 8) as u32);
        let (a, b) = match operands {
            [a] if mnemonic != Mnemonic::Imul => (a, a),
            [a, b] | [_, a, b] => (a, b),
            _ => return None,
        };
        operate(mnemonic, 0, 0, bits)?;
        if mnemonic == Mnemonic::Sar && exact(a).is_none() && exact(b) == Some(u64::from(bits) - 1)
        {
            return Some(self.either(u64::MAX));
        }
        let pairs = a.iter().flat_map(|x| b.iter().map(move |y| (x, y)));
        let pairs = pairs.filter(|(x, y)| operands.len() > 1 || x == y);
        let mut guesses = Vec::new();
        for (x, y) in pairs {
            let (picked, loaded) = (x.picked.or(y.picked), x.loaded.or(y.loaded));
            let result = operate(mnemonic, x.offset, y.offset, bits)?;
            let guess = match (x.constant(), y.constant(), mnemonic) {
                // A socket keeps its error positive, and is not where that was made.
                (Some(old), Some(_), _)
                    if old as u32 == result as u32 || mnemonic == Mnemonic::Neg =>
                {
                    Guess { offset: result, ..*x }
                }
                (Some(_), Some(_), _) | (_, Some(u64::MAX), Mnemonic::Or) => {
                    self.guess(CONSTANT, result)
                }
                (None, Some(_), Mnemonic::Add | Mnemonic::Sub) => self.guess(x.base, result),
                _ => self.unknown(None)[0],
            };
            guesses.push(Guess { picked, loaded, ..guess });
        }
        Some(if guesses.len() > MAX_GUESSES { self.unknown(None) } else { guesses.into() })
    }

    fn forget_what_is_written(&mut self, instruction: &Instruction, operands: &[Value]) {
        let loaded = operands.iter().flat_map(|value| value.iter()).find_map(|guess| guess.loaded);
        if instruction.is_string_instruction() {
            self.forget_string(instruction.memory_size().size());
        }
        if (0..instruction.op_count()).any(|n| {
            instruction.op_kind(n) == OpKind::Memory
                && is_write(self.info.info(instruction).op_access(n))
        }) {
            let (address, value) = (self.address(instruction), self.unknown(loaded));
            self.store(&address, instruction.memory_size().size(), value);
        }
        let step = instruction.stack_pointer_increment();
        for register in written(&mut self.info, instruction) {
            if register != Register::RSP || step == 0 {
                self.registers[register.number()] = self.unknown(loaded);
            }
        }
        self.move_stack(step.into());
    }

    fn forget_string(&mut self, element: usize) {
        let count = exact(&self.register(Register::RCX)).filter(|&count| count < 1 << 16);
        if let ([to], Some(count)) = (&self.register(Register::RDI)[..], count) {
            self.forget(to.base, to.offset, count as usize * element);
        }
    }

    fn move_stack(&mut self, step: i64) {
        let moved = |top: &Guess| Guess { offset: top.offset.wrapping_add_signed(step), ..*top };
        self.registers[Register::RSP.number()] =
            self.register(Register::RSP).iter().map(moved).collect();
    }

    fn pop(&mut self, instruction: &Instruction, into: Option<Register>) {
        let value = self.load(&self.register(Register::RSP), 8);
        self.move_stack(8);
        match into {
            Some(register) => self.registers[register.number()] = value,
            None => self.write(instruction, 0, value),
        }
    }

    fn read(&mut self, instruction: &Instruction, operand: u32) -> Value {
        let register = instruction.op_register(operand);
        match instruction.op_kind(operand) {
            OpKind::Register if is_followed(register) => self.register(register),
            OpKind::Memory if instruction.memory_size().size() > 0 => {
                let address = self.address(instruction);
                self.load(&address, instruction.memory_size().size())
            }
            _ => match instruction.try_immediate(operand) {
                Ok(value) => return Rc::new([self.guess(CONSTANT, value)]),
                Err(_) => self.unknown(None),
            },
        }
        .iter()
        .map(|guess| cut(guess, size(instruction, operand)))
        .collect()
    }

    fn write(&mut self, instruction: &Instruction, operand: u32, value: Value) {
        let (register, bytes) = (instruction.op_register(operand), size(instruction, operand));
        let mut value: Value = value.iter().map(|guess| cut(guess, bytes)).collect();
        if instruction.op_kind(operand) == OpKind::Memory {
            let address = self.address(instruction);
            return self.store(&address, bytes, value);
        } else if !register.is_gpr() {
            return;
        } else if !is_followed(register) {
            value = self.unknown(None);
        } else if bytes < 4 {
            value = merged(&self.register(register), &value, bytes);
        }
        self.registers[register.full_register().number()] = value;
    }

    fn address(&mut self, instruction: &Instruction) -> Value {
        let mut sums = vec![self.guess(CONSTANT, instruction.memory_displacement64())];
        if matches!(instruction.memory_segment(), Register::FS | Register::GS) {
            sums[0].base = SEGMENT;
        }
        let scale = u64::from(instruction.memory_index_scale());
        for (register, scale) in
            [(instruction.memory_base(), 1), (instruction.memory_index(), scale)]
        {
            if !register.is_gpr() {
                continue;
            }
            let terms = self.register(register);
            let add = |(sum, term): (&Guess, &Guess)| {
                let is_linear = term.base == CONSTANT || sum.base == CONSTANT && scale == 1;
                is_linear.then(|| Guess {
                    base: sum.base.max(term.base),
                    offset: sum.offset.wrapping_add(term.offset.wrapping_mul(scale)),
                    picked: sum.picked.or(term.picked),
                    loaded: sum.loaded.or(term.loaded),
                    made: self.at,
                })
            };
            let pairs = sums.iter().flat_map(|sum| terms.iter().map(move |term| (sum, term)));
            match pairs.map(add).collect::<Option<Vec<_>>>().filter(|all| all.len() <= MAX_GUESSES)
            {
                Some(all) => sums = all,
                None => return self.unknown(None),
            }
        }
        sums.into()
    }

    fn load(&mut self, address: &Value, bytes: usize) -> Value {
        let [Guess { base, offset, .. }] = address[..] else { return self.unknown(Some(self.at)) };
        let Some((_, value)) = self.memory.get(&(base, offset)).filter(|known| known.0 >= bytes)
        else {
            let value = self.unknown(Some(self.at));
            self.memory.insert((base, offset), (bytes, value.clone()));
            return value;
        };
        let is_private = base == STACK || base == self.registers[Register::RSP.number()][0].base;
        let loaded = (!is_private).then_some(self.at);
        value.iter().map(|guess| Guess { loaded: loaded.or(guess.loaded), ..*guess }).collect()
    }

    fn store(&mut self, address: &Value, bytes: usize, value: Value) {
        address.iter().for_each(|to| self.forget(to.base, to.offset, bytes));
        if let [to] = address[..] {
            self.memory.insert((to.base, to.offset), (bytes, value));
        }
    }

    fn forget(&mut self, base: u32, offset: u64, bytes: usize) {
        for distance in -7..bytes as i64 {
            let key = (base, offset.wrapping_add_signed(distance));
            if self.memory.get(&key).is_some_and(|known| distance + known.0 as i64 > 0) {
                self.memory.remove(&key);
            }
        }
    }
}

impl Test {
    /// Whether a condition is met, if both operands are known for sure.
    fn holds(&self, condition: ConditionCode) -> Option<bool> {
        let [a, b] = &self.operands[..] else { return None };
        let shift = 64 - 8 * size(&self.instruction, 0).clamp(1, 8);
        let (a, b) = match (self.instruction.mnemonic(), exact(a)? << shift, exact(b)? << shift) {
            (Mnemonic::Cmp, a, b) => (a, b),
            (Mnemonic::Test, a, b) => (a & b, 0),
            _ => return None,
        };
        let (unsigned, signed) = (a.cmp(&b), (a as i64).cmp(&(b as i64)));
        Some(match condition {
            ConditionCode::e => a == b,
            ConditionCode::ne => a != b,
            ConditionCode::b => unsigned.is_lt(),
            ConditionCode::be => unsigned.is_le(),
            ConditionCode::a => unsigned.is_gt(),
            ConditionCode::ae => unsigned.is_ge(),
            ConditionCode::l => signed.is_lt(),
            ConditionCode::le => signed.is_le(),
            ConditionCode::g => signed.is_gt(),
            ConditionCode::ge => signed.is_ge(),
            ConditionCode::s => (a.wrapping_sub(b) as i64) < 0,
            ConditionCode::ns => (a.wrapping_sub(b) as i64) >= 0,
            _ => return None,
        })
    }

    /// Whether it asks if a value is this very number, as in `if (err == -EAGAIN)`.
    pub fn asks_for(&self, errno: u32) -> bool {
        let is_it = |value: &Value| matches!(&value[..], [only] if only.errno() == Some(errno));
        self.instruction.mnemonic() == Mnemonic::Cmp && self.operands.get(1).is_some_and(is_it)
    }
}

/// A conditional move, or a `set`.
fn is_picked_by_flags(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None
        && instruction.flow_control() == iced_x86::FlowControl::Next
}

/// The whole general registers that an instruction may change.
pub fn written(info: &mut InstructionInfoFactory, instruction: &Instruction) -> Vec<Register> {
    let used = info.info(instruction).used_registers().iter();
    let written = used.filter(|used| used.register().is_gpr() && is_write(used.access()));
    written.map(|used| used.register().full_register()).collect()
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

fn is_followed(register: Register) -> bool {
    register.is_gpr()
        && !matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn size(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        _ => instruction.memory_size().size(),
    }
}

/// The one constant that a value is, unless another CPU could have changed it.
fn exact(value: &Value) -> Option<u64> {
    if let [only @ Guess { loaded: None, .. }] = &value[..] { only.constant() } else { None }
}

fn mask(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes.clamp(1, 8))
}

fn cut(guess: &Guess, bytes: usize) -> Guess {
    Guess { offset: guess.constant().map_or(guess.offset, |value| value & mask(bytes)), ..*guess }
}

fn signed(value: &Value, bytes: usize) -> Value {
    let shift = 64 - 8 * bytes.clamp(1, 8);
    let extend = |value: u64| ((value << shift) as i64 >> shift) as u64;
    value
        .iter()
        .map(|guess| Guess { offset: guess.constant().map_or(guess.offset, extend), ..*guess })
        .collect()
}

/// A narrow write keeps a register's upper part. If that is unknown, it is about to be cleared.
fn merged(old: &Value, new: &Value, bytes: usize) -> Value {
    let upper = |index: usize| old.get(if old.len() == new.len() { index } else { 0 })?.constant();
    let merge = |(index, low): (usize, &Guess)| match low.constant().zip(upper(index)) {
        Some((value, upper)) => Guess { offset: upper & !mask(bytes) | value, ..*low },
        None => *low,
    };
    new.iter().enumerate().map(merge).collect()
}

fn operate(mnemonic: Mnemonic, a: u64, b: u64, bits: u32) -> Option<u64> {
    let count = b as u32 & (bits.max(32) - 1);
    Some(match mnemonic {
        Mnemonic::Add => a.wrapping_add(b),
        Mnemonic::Sub => a.wrapping_sub(b),
        Mnemonic::Imul => a.wrapping_mul(b),
        Mnemonic::And => a & b,
        Mnemonic::Or => a | b,
        Mnemonic::Xor => a ^ b,
        Mnemonic::Shl => a << count,
        Mnemonic::Shr => a >> count,
        Mnemonic::Sar => ((a << (64 - bits)) as i64 >> (64 - bits) >> count) as u64,
        Mnemonic::Neg => a.wrapping_neg(),
        Mnemonic::Not => !a,
        Mnemonic::Inc => a.wrapping_add(1),
        Mnemonic::Dec => a.wrapping_sub(1),
        _ => return None,
    })
}
