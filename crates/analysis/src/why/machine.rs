//! Runs instructions on values that are known only in part.

use super::flags::Test;
use super::operands::{SCRATCH, is_followed, size, written};
use super::values::{CONSTANT, Guess, SEGMENT, STACK, Value, cut, exact, merged, operate, signed};
use super::walk::arithmetic::{is_conditional_move, is_set};
use super::walk::cell::is_write;
use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A value that may be more things than this is unknown.
const MAX_GUESSES: usize = 8;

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

    /// Code that isn't followed ran in the current function, and moved the stack pointer.
    pub fn pass_over(&mut self, movement: i64) {
        for number in (0..self.registers.len()).filter(|&number| number != Register::RSP.number()) {
            self.registers[number] = self.unknown(None);
        }
        self.move_stack(movement);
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
            (_, [_]) if is_set(instruction) => self.write(instruction, 0, self.either(1)),
            (_, [old, new]) if is_conditional_move(instruction) => {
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

    /// Whether the instruction that ran last made an errno by arithmetic.
    pub fn has_computed_errno(&self, instruction: &Instruction) -> bool {
        let is_new_errno = |guess: &Guess| guess.made == self.at && guess.errno().is_some();
        instruction.rflags_modified() != 0
            && instruction.op0_register().is_gpr()
            && self.register(instruction.op0_register()).iter().any(is_new_errno)
    }

    /// An instruction faulted for good, after doing any part of its work.
    pub fn abort(&mut self, at: usize, instruction: &Instruction) {
        self.at = at;
        for number in written(&mut self.info, instruction) {
            self.registers[number] = self.unknown(None);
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
        for number in written(&mut self.info, instruction) {
            if number != Register::RSP.number() || step == 0 {
                self.registers[number] = self.unknown(loaded);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each errno that `rax` may hold after the code, with the instructions that made and picked it.
    fn errnos_after(code: &[&[u8]]) -> Vec<(Option<u32>, usize, Option<usize>)> {
        let (mut machine, code) = (Machine::new(), code.concat());
        for (at, instruction) in iced_x86::Decoder::new(64, &code, 0).iter().enumerate() {
            machine.run(at, &instruction);
        }
        let result = machine.register(Register::RAX);
        result.iter().map(|guess| (guess.errno(), guess.made, guess.picked)).collect()
    }

    const MOV_EINVAL_TO_EAX: &[u8] = b"\xb8\xea\xff\xff\xff";
    const MOV_ENOENT_TO_EDX: &[u8] = b"\xba\xfe\xff\xff\xff";
    const CMOVNE_EDX_TO_EAX: &[u8] = b"\x0f\x45\xc2";

    #[test]
    fn a_conditional_move_keeps_both_errnos_unless_its_flags_are_known() {
        let after =
            |test| errnos_after(&[MOV_EINVAL_TO_EAX, MOV_ENOENT_TO_EDX, test, CMOVNE_EDX_TO_EAX]);
        let (einval, enoent) = ((Some(22), 0, Some(3)), (Some(2), 1, Some(3)));
        let (test_edi, test_edx, cmp_edx_with_enoent) = (b"\x85\xff", b"\x85\xd2", b"\x83\xfa\xfe");
        assert_eq!(after(test_edi), [einval, enoent]);
        assert_eq!(after(test_edx), [enoent]);
        assert_eq!(after(cmp_edx_with_enoent), [einval]);
    }
}
