//! What an instruction read and wrote, by name where labels give one.

use crate::code::text_of;
use crate::types::{Field, Labels, Types};
use crate::values::{Access, AccessKind, Event, Executed, Replay};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use ptslice_decoder::{Entry, Step, Trace};
use ptslice_kernel::syscall::constants::format_bits;

/// `file->f_mode` and `FMODE_READ`, or `%rax` and `0x10`.
#[derive(PartialEq, Eq)]
pub struct Operand {
    pub name: String,
    pub value: String,
}

#[derive(Default)]
pub struct Operands {
    pub read: Vec<Operand>,
    pub written: Vec<Operand>,
}

/// The instruction whose flags a conditional jump tested.
pub struct Comparison {
    pub text: String,
    pub read: Vec<Operand>,
}

/// The load that a register's value came from, unchanged.
#[derive(Clone, Copy)]
struct Load {
    index: u64,
    access: Access,
}

type Loads = [Option<Load>; 16];

#[derive(Clone)]
struct Ran {
    executed: Executed,
    /// Before it.
    loads: Loads,
}

/// What an interrupt leaves as it found it.
#[derive(Clone, Default)]
struct Context {
    loads: Loads,
    flag_setter: Option<Ran>,
}

/// A replay that moves along with the lines that are written.
pub struct Follower<'a> {
    trace: &'a Trace,
    replay: Replay<'a>,
    latest: Option<Ran>,
    context: Context,
    /// For each running function, the context that it interrupted.
    interrupted: Vec<Option<Box<Context>>>,
    info: InstructionInfoFactory,
}

fn slot(register: Register) -> usize {
    register.full_register().number()
}

fn is_read(access: OpAccess) -> bool {
    use OpAccess::{CondRead, Read, ReadCondWrite, ReadWrite};
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn is_written(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

impl<'a> Follower<'a> {
    pub fn new(trace: &'a Trace, replay: Replay<'a>) -> Self {
        let (context, info) = (Context::default(), InstructionInfoFactory::new());
        Self { trace, replay, latest: None, context, interrupted: Vec::new(), info }
    }

    /// That of the latest instruction.
    pub fn position(&self) -> u64 {
        self.latest.as_ref().map_or(0, |latest| latest.executed.index)
    }

    /// Returns whether the values go that far.
    pub fn skip_to(&mut self, position: u64) -> bool {
        self.advance_to(position).is_some()
    }

    pub fn operands(&mut self, position: u64, types: &Types, labels: &Labels) -> Option<Operands> {
        let ran = self.advance_to(position)?;
        Some(self.spell(&ran, types, labels))
    }

    pub fn comparison(
        &mut self,
        position: u64,
        types: &Types,
        labels: &Labels,
    ) -> Option<Comparison> {
        let tested = self.advance_to(position)?.executed.instruction.rflags_read();
        let setter = self.context.flag_setter.clone()?;
        let Executed { instruction, view, .. } = &setter.executed;
        if tested == 0 || tested & !instruction.rflags_modified() != 0 {
            return None;
        }
        let read = self.spell(&setter, types, labels).read;
        Some(Comparison { text: text_of(self.trace, *view, instruction), read })
    }

    fn advance_to(&mut self, position: u64) -> Option<Ran> {
        while self.latest.as_ref().is_none_or(|latest| latest.executed.index < position) {
            match self.replay.advance().ok()?? {
                Event::Instruction => self.retire(),
                Event::Step(Step::Enter { entry, .. }) => {
                    let is_interrupt = *entry == Entry::Interrupt;
                    self.interrupted.push(is_interrupt.then(|| Box::new(self.context.clone())));
                }
                Event::Step(Step::Leave) => {
                    if let Some(Some(context)) = self.interrupted.pop() {
                        self.context = *context;
                    }
                }
                Event::Step(Step::Pause | Step::Gap(_)) => self.context = Context::default(),
                _ => {}
            }
        }
        self.latest.clone().filter(|latest| latest.executed.index == position)
    }

    fn retire(&mut self) {
        let executed = self.replay.current();
        let (instruction, loads) = (&executed.instruction, &mut self.context.loads);
        let ran = Ran { executed: executed.clone(), loads: *loads };
        for used in self.info.info(instruction).used_registers() {
            if used.register().is_gpr() && is_written(used.access()) {
                loads[slot(used.register())] = None;
            }
        }
        let is_move = matches!(
            instruction.mnemonic(),
            Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd
        );
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        if is_move && (target.is_gpr32() || target.is_gpr64()) {
            loads[slot(target)] = match executed.accesses[..] {
                [access] => Some(Load { index: executed.index, access }),
                _ if source.is_gpr() => ran.whole_load(source),
                _ => None,
            };
        }
        if instruction.rflags_modified() & ARITHMETIC_FLAGS != 0 {
            self.context.flag_setter = Some(ran.clone());
        }
        self.latest = Some(ran);
    }

    fn spell(&mut self, ran: &Ran, types: &Types, labels: &Labels) -> Operands {
        let Executed { instruction, before, after, .. } = &ran.executed;
        let mut speller = Speller { ran, types, labels, operands: Operands::default() };
        let info = self.info.info(instruction);
        for operand in 0..instruction.op_count() {
            let (register, access) = (instruction.op_register(operand), info.op_access(operand));
            if instruction.op_kind(operand) == OpKind::Register && register.is_gpr() {
                if is_read(access) {
                    speller.read_register(register);
                }
                if is_written(access) {
                    speller.write_register(register);
                }
            }
        }
        let explicit: Vec<_> =
            (0..instruction.op_count()).map(|at| instruction.op_register(at)).collect();
        for used in info.used_registers() {
            let whole = used.register().full_register();
            let is_implicit = explicit.iter().all(|register| register.full_register() != whole);
            if is_implicit && whole != Register::RSP && before.get(whole) != after.get(whole) {
                speller.write_register(whole);
            }
        }
        ran.executed.accesses.iter().for_each(|access| speller.access(access));
        speller.operands.read.dedup();
        speller.operands
    }
}

const ARITHMETIC_FLAGS: u32 = {
    use iced_x86::RflagsBits as Flag;
    Flag::CF | Flag::OF | Flag::PF | Flag::SF | Flag::ZF
};

impl Ran {
    /// The load that a register holds all of.
    fn whole_load(&self, register: Register) -> Option<Load> {
        self.loads[slot(register)]
            .filter(|load| load.access.size <= register.size() as u64 && !is_high_byte(register))
    }
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

/// The constant that an instruction tests bits with, or compares with.
fn immediate(instruction: &Instruction) -> Option<u64> {
    let is_test = matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::And | Mnemonic::Cmp);
    instruction.try_immediate(1).ok().filter(|_| is_test && instruction.op_count() == 2)
}

struct Speller<'s, 't> {
    ran: &'s Ran,
    types: &'s Types,
    labels: &'s Labels<'t>,
    operands: Operands,
}

impl Speller<'_, '_> {
    fn register(register: Register, value: Option<u64>) -> Operand {
        let name = format!("%{register:?}").to_lowercase();
        // iced-x86 calls `r8b` R8L.
        let name = if register.is_gpr8() && name.starts_with("%r") {
            name.replace('l', "b")
        } else {
            name
        };
        Operand { name, value: format_bits(value.unwrap_or(0)) }
    }

    fn read_register(&mut self, register: Register) {
        let shift = if is_high_byte(register) { 8 } else { 0 };
        let bits = (u64::MAX >> (64 - 8 * register.size())) << shift;
        let named = self.ran.loads[slot(register)].and_then(|load| self.named(load, bits, shift));
        if named.is_none() {
            self.operands
                .read
                .push(Self::register(register, self.ran.executed.before.get(register)));
        }
    }

    fn write_register(&mut self, register: Register) {
        let operand = Self::register(register, self.ran.executed.after.get(register));
        if !self.operands.written.contains(&operand) {
            self.operands.written.push(operand);
        }
    }

    fn access(&mut self, access: &Access) {
        let Executed { index, instruction, before, after, .. } = &self.ran.executed;
        let is_top =
            |address| [before, after].iter().any(|it| it.get(Register::RSP) == Some(address));
        if instruction.is_stack_instruction() && is_top(access.address) {
            return;
        }
        let plain = || Operand {
            name: format!("[{:#x}]", access.address),
            value: if access.size > 8 {
                format!("{} bytes", access.size)
            } else {
                format_bits(access.value)
            },
        };
        if access.kind == AccessKind::Store {
            let field = self.labels.field(*index, access.address, access.size);
            let operand = field.map_or_else(plain, |field| self.field(*index, &field, access));
            self.operands.written.push(operand);
        } else if self.named(Load { index: *index, access: *access }, u64::MAX, 0).is_none() {
            self.operands.read.push(plain());
        }
    }

    /// Adds the member that was loaded, if it has a name, and the constant that it meets. The
    /// instruction uses only `bits` of it, which begin at `shift`.
    fn named(&mut self, Load { index, access }: Load, bits: u64, shift: u32) -> Option<()> {
        let instruction = &self.ran.executed.instruction;
        let constant = immediate(instruction).map(|constant| constant << shift & bits);
        let is_mask = instruction.mnemonic() != Mnemonic::Cmp;
        let mask = constant.filter(|_| is_mask).unwrap_or(bits);
        let field = self.labels.bits(index, access.address, access.size, mask)?;
        self.operands.read.push(self.field(index, &field, &access));
        if let Some(constant) = constant {
            let aligned = field.align(constant);
            let value = if is_mask {
                self.types.format_mask(&field.meaning, aligned)
            } else {
                self.types.format(&field.meaning, aligned)
            };
            // A number would only repeat the instruction.
            if value.starts_with(char::is_alphabetic) && (is_mask || field.is_whole) {
                let name = if is_mask { "mask" } else { "constant" }.into();
                self.operands.read.push(Operand { name, value });
            }
        }
        Some(())
    }

    fn field(&self, index: u64, field: &Field, access: &Access) -> Operand {
        let (name, aligned) = (field.expression.clone(), field.align(access.value));
        let seen = field.align(u64::MAX >> (64 - 8 * access.size.clamp(1, 8)));
        if access.size > 8 {
            Operand { name, value: format!("{} bytes", access.size) }
        } else if field.is_covered_by(access.size) {
            Operand { name, value: self.labels.format(index, &field.meaning, aligned) }
        } else if seen != 0 {
            let value = self.types.format_mask(&field.meaning, aligned);
            Operand { name: format!("({name} & {seen:#x})"), value }
        } else {
            Operand { name: format!("part of {name}"), value: format_bits(access.value) }
        }
    }
}
