//! A function's parameters and result, and where the x86-64 calling convention puts them.

use super::meaning::Meaning;
use super::table::{Kind, Prototype, Table};
use crate::values::{Memory, Registers};
use iced_x86::Register;

const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// A larger struct goes through memory.
const MAX_IN_REGISTERS: u64 = 16;

pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// `None` for void.
    pub result: Option<Meaning>,
    pub is_variadic: bool,
}

pub struct Parameter {
    pub name: String,
    pub meaning: Meaning,
    pub passed: Passed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passed {
    Register(Register),
    /// So far above RSP at the function's entry.
    Stack(u64),
    /// It has more than 8 bytes.
    Wide,
}

impl Signature {
    /// `None` if a size is unknown, and with it where the parameters lie.
    pub(super) fn new(table: &Table, function: &str, prototype: &Prototype) -> Option<Self> {
        let mut registers = &ARGUMENT_REGISTERS[..];
        let mut result = None;
        if table.kind_of(prototype.result) != Kind::Void {
            result = Some(Meaning::of_result(table, function, prototype.result));
            if table.size_of(prototype.result)? > MAX_IN_REGISTERS {
                // The caller passes the address for the result first.
                registers = &registers[1..];
            }
        }
        // The return address lies on top.
        let mut stack = 8;
        let mut parameters = Vec::new();
        for (name, type_id) in &prototype.parameters {
            let size = table.size_of(*type_id)?;
            let words = size.div_ceil(8);
            let mut passed = Passed::Stack(stack);
            match registers.split_at_checked(words as usize) {
                Some((taken, rest)) if size <= MAX_IN_REGISTERS => {
                    registers = rest;
                    passed = taken.first().map_or(Passed::Wide, |&first| Passed::Register(first));
                }
                _ => stack += 8 * words,
            }
            parameters.push(Parameter {
                name: name.to_string(),
                meaning: Meaning::of_parameter(function, name, *type_id),
                passed: if words == 1 { passed } else { Passed::Wide },
            });
        }
        Some(Self { parameters, result, is_variadic: prototype.is_variadic })
    }

    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }
}

impl Parameter {
    /// At the function's first instruction. The bytes beyond its size mean nothing.
    pub fn value(&self, registers: &Registers, memory: &Memory) -> Option<u64> {
        match self.passed {
            Passed::Register(register) => registers.get(register),
            Passed::Stack(offset) => {
                memory.number(registers.get(Register::RSP)?.wrapping_add(offset), 8)
            }
            Passed::Wide => None,
        }
    }
}
