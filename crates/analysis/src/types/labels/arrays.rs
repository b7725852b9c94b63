//! The elements of arrays that only a pointer leads to, and of those that end a struct without a length.
//!
//! No type tells how long these are, so an element is known by how the code computes its address.

use crate::types::Types;
use crate::types::layout;
use crate::types::table::TypeId;
use crate::types::word::is_kernel_pointer;
use crate::values::{Access, AccessKind, Executed, Memory, Registers};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// No array reaches further. A CPU's offset does.
const MAX_REACH: u64 = 1 << 26;
/// The pointers are forgotten when there are this many.
const MAX_POINTERS: usize = 1 << 16;
/// Only the latest accesses keep their names.
const MAX_ACCESSES: usize = 1 << 17;

/// Global arrays and their elements. BTF has no types for them.
const GLOBALS: [(&str, &str); 6] = [
    ("fib_props", "fib_prop"),
    ("hstates", "hstate"),
    ("icmp_err_convert", "icmp_err"),
    ("io_cold_defs", "io_cold_def"),
    ("io_issue_defs", "io_issue_def"),
    ("mpol_ops", "mempolicy_operations"),
];

/// Where and when a pointer was loaded.
#[derive(Clone, Copy)]
pub struct Loaded {
    pub address: u64,
    pub time: u64,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub value: u64,
    pub target: TypeId,
    pub loaded: Option<Loaded>,
}

/// The element that an access touched.
#[derive(Clone, Copy)]
pub struct Element {
    /// To the array, or to the struct that ends in it.
    pub pointer: Pointer,
    /// Whether it is the latter.
    pub is_trailing: bool,
    pub index: u64,
    pub address: u64,
    pub type_id: TypeId,
}

/// A number that was made from another by multiplying.
#[derive(Clone, Copy)]
struct Multiple {
    value: u64,
    of: u64,
}

/// A pointer to which something may have been added.
#[derive(Clone, Copy)]
struct Sum {
    pointer: Pointer,
    /// If an index times the size of the pointer's target was added.
    index: Option<u64>,
    /// The instruction that last added that size once.
    stepped_by: Option<u64>,
}

pub struct Arrays<'t> {
    types: &'t Types,
    globals: Vec<Pointer>,
    /// By value.
    pointers: FxHashMap<u64, Pointer>,
    /// By register.
    multiples: [Option<Multiple>; 16],
    /// By register, with its value.
    sums: [Option<(u64, Sum)>; 16],
    /// With the time of each access, in order.
    accessed: VecDeque<(u64, Element)>,
}

impl<'t> Arrays<'t> {
    pub fn new(types: &'t Types) -> Self {
        let global = |&(symbol, tag): &(&str, &str)| {
            let (value, target) = (types.address_of(symbol)?, types.struct_named(tag)?);
            Some(Pointer { value, target, loaded: None })
        };
        Self {
            types,
            globals: GLOBALS.iter().filter_map(global).collect(),
            pointers: FxHashMap::default(),
            multiples: [None; 16],
            sums: [None; 16],
            accessed: VecDeque::new(),
        }
    }

    pub fn note_pointer(&mut self, pointer: Pointer) {
        if !is_kernel_pointer(pointer.value) {
            return;
        }
        if self.pointers.len() >= MAX_POINTERS {
            self.pointers.clear();
        }
        let known = self.pointers.entry(pointer.value).or_insert(pointer);
        if known.target != pointer.target || pointer.loaded.is_some() {
            *known = pointer;
        }
    }

    /// The memory is put to a new use.
    pub fn forget(&mut self, address: u64) {
        self.pointers.remove(&address);
        self.sums = [None; 16];
    }

    /// Follows the arithmetic of an instruction whose loads have been noted.
    pub fn note_result(&mut self, executed: &Executed) {
        let instruction = &executed.instruction;
        let register = instruction.op0_register();
        if !register.is_gpr()
            || matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push)
        {
            return;
        }
        let (number, value) = (number_of(register), whole(&executed.after, register));
        let first = self.multiple(&executed.before, register);
        let (of, sum) = match instruction.mnemonic() {
            Mnemonic::Lea => {
                let [base, index] = self.parts(executed);
                let is_multiple = instruction.memory_displacement64() == 0
                    && base.is_none_or(|base| index.is_some_and(|index| index.of == base.of));
                (index.filter(|_| is_multiple).map(|index| index.of), self.address(executed))
            }
            Mnemonic::Add | Mnemonic::Sub => {
                let Some(second) = self.second(executed) else { return };
                let is_sum = instruction.mnemonic() == Mnemonic::Add;
                let sum = is_sum
                    .then(|| self.step(executed).or_else(|| self.sum(first, second)))
                    .flatten();
                let is_multiple = first.of == second.of && instruction.op1_register().is_gpr();
                (is_multiple.then_some(first.of), sum)
            }
            Mnemonic::Shl if is_immediate(instruction, 1) => (Some(first.of), None),
            Mnemonic::Imul if is_immediate(instruction, 2) => {
                (self.second(executed).map(|second| second.of), None)
            }
            Mnemonic::Mov | Mnemonic::Movsxd if instruction.op1_register().is_gpr() => {
                let source = instruction.op1_register();
                let sum = self.sums[number_of(source)].filter(|sum| sum.0 == value);
                (Some(self.multiple(&executed.before, source).of), sum.map(|sum| sum.1))
            }
            _ => (None, None),
        };
        self.multiples[number] = of.map(|of| Multiple { value, of });
        self.sums[number] = sum.map(|sum| (value, sum));
    }

    /// Of one of an instruction's accesses.
    pub fn element(
        &self,
        executed: &Executed,
        access: &Access,
        memory: &Memory,
    ) -> Option<Element> {
        // `push` and `movs` have accesses that no operand names.
        if !executed.instruction.op_kinds().any(|kind| kind == OpKind::Memory) {
            return None;
        }
        let (table, Sum { pointer, index, .. }) = (&self.types.table, self.address(executed)?);
        let trailing = layout::open_array(table, pointer.target);
        let (start, type_id) = trailing.map_or((0, pointer.target), |it| (it.offset, it.type_id));
        let offset = access.address.wrapping_sub(pointer.value).checked_sub(start)?;
        let size = table.size_of(type_id).filter(|&size| size > 0 && offset < MAX_REACH)?;
        let is_certain = if table.as_struct(type_id).is_some() {
            // What follows a header is reached by sums too, but those are no multiples of its size.
            trailing.is_some() || index == Some(offset / size)
        } else {
            let is_held = |loaded: Loaded| memory.number(loaded.address, 8) == Some(pointer.value);
            access.size == size
                && offset.is_multiple_of(size)
                && (trailing.is_some() || pointer.loaded.is_some_and(is_held))
        };
        is_certain.then(|| Element {
            pointer,
            is_trailing: trailing.is_some(),
            index: offset / size,
            address: access.address - offset % size,
            type_id,
        })
    }

    pub fn remember(&mut self, time: u64, element: Element) {
        if self.accessed.len() == MAX_ACCESSES {
            self.accessed.pop_front();
        }
        self.accessed.push_back((time, element));
    }

    /// The remembered element that an instruction accessed.
    pub fn accessed(&self, time: u64, address: u64) -> Option<&Element> {
        let later = self.accessed.range(self.accessed.partition_point(|it| it.0 < time)..);
        let mut elements = later.take_while(|it| it.0 == time).map(|it| &it.1);
        elements.find(|element| element.address == address)
    }

    fn multiple(&self, registers: &Registers, register: Register) -> Multiple {
        let value = whole(registers, register);
        let known = self.multiples[number_of(register)].filter(|known| known.value == value);
        known.unwrap_or(Multiple { value, of: value })
    }

    /// An instruction's second operand.
    fn second(&self, executed: &Executed) -> Option<Multiple> {
        let instruction = &executed.instruction;
        if instruction.op1_register().is_gpr() {
            return Some(self.multiple(&executed.before, instruction.op1_register()));
        }
        let load = executed.accesses.iter().find(|access| access.kind == AccessKind::Load);
        let value = load.map(|load| load.value).or(instruction.try_immediate(1).ok())?;
        Some(Multiple { value, of: value })
    }

    /// The base and the scaled index of a memory operand.
    fn parts(&self, Executed { instruction, before, .. }: &Executed) -> [Option<Multiple>; 2] {
        let part = |register: Register, scale: u32| {
            let Multiple { value, of } =
                register.is_gpr().then(|| self.multiple(before, register))?;
            Some(Multiple { value: value.wrapping_mul(scale.into()), of })
        };
        let index = part(instruction.memory_index(), instruction.memory_index_scale());
        [part(instruction.memory_base(), 1), index]
    }

    /// Of a memory operand.
    fn address(&self, executed: &Executed) -> Option<Sum> {
        let instruction = &executed.instruction;
        let displacement = instruction.memory_displacement64();
        let [base, index] = self.parts(executed);
        if let Some((base, index)) = base.zip(index) {
            return self.sum(base, index);
        }
        let only = base.or(index)?;
        if is_kernel_pointer(only.value) {
            let register = instruction.memory_base();
            let own = register.is_gpr().then(|| self.sums[number_of(register)]).flatten();
            let own = own.filter(|sum| sum.0 == only.value).map(|sum| sum.1);
            return own.or_else(|| self.start(only.value));
        }
        self.sum(only, Multiple { value: displacement, of: displacement })
    }

    fn sum(&self, one: Multiple, other: Multiple) -> Option<Sum> {
        let (base, added) = if is_kernel_pointer(one.value) { (one, other) } else { (other, one) };
        let Sum { pointer, index, .. } = self.start(base.value)?;
        let size = self.types.size_of(pointer.target)?;
        // A constant, such as a member's offset, is no multiple of anything.
        let is_scaled = added.of.checked_mul(size) == Some(added.value);
        Some(Sum { pointer, index: index.or(is_scaled.then_some(added.of)), stepped_by: None })
    }

    /// A pointer that is moved on by one element. Once, that may skip a header; twice, it is a loop.
    fn step(&self, Executed { instruction, before, after, .. }: &Executed) -> Option<Sum> {
        let (register, by) = (instruction.op0_register(), instruction.try_immediate(1).ok()?);
        let value = whole(before, register);
        let own = self.sums[number_of(register)].filter(|sum| sum.0 == value).map(|sum| sum.1);
        let Sum { pointer, stepped_by, .. } = own.or_else(|| self.start(value))?;
        let size = self.types.size_of(pointer.target).filter(|&size| size == by && size > 0)?;
        let index = whole(after, register).wrapping_sub(pointer.value) / size;
        let index = (stepped_by == Some(instruction.ip())).then_some(index);
        Some(Sum { pointer, index, stepped_by: Some(instruction.ip()) })
    }

    /// What is known of a value that an address is computed from.
    fn start(&self, value: u64) -> Option<Sum> {
        if !is_kernel_pointer(value) {
            return None;
        }
        // The compiler adds a member's offset to the address of a global.
        let is_in_first = |global: &&Pointer| {
            let offset = value.wrapping_sub(global.value);
            offset < MAX_REACH && self.types.size_of(global.target).is_some_and(|it| offset < it)
        };
        match self.pointers.get(&value).or_else(|| self.globals.iter().find(is_in_first)) {
            Some(&pointer) => Some(Sum { pointer, index: None, stepped_by: None }),
            None => self.sums.iter().flatten().find(|sum| sum.0 == value).map(|sum| sum.1),
        }
    }
}

fn number_of(register: Register) -> usize {
    register.full_register().number()
}

fn whole(registers: &Registers, register: Register) -> u64 {
    registers.general[number_of(register)]
}

fn is_immediate(instruction: &Instruction, operand: u32) -> bool {
    operand < instruction.op_count() && instruction.try_immediate(operand).is_ok()
}
