//! The recording's BTF as DWARF, since gdb reads no BTF: the types, the per-CPU variables, and the
//! signatures of the functions that ran.

use super::dwarf::Value::{Absent, Address, At, Flag, InRegister, Signed, Text, Unsigned};
use super::dwarf::{Value, Writer};
use super::elf::DebugSection;
use super::symbols::Symbol;
use crate::code::instructions_in;
use crate::types::table::{Enum, Struct, Table, Type};
use crate::types::{Kind, Passed, Signature, TypeId, Types};
use gimli::X86_64;
use gimli::constants::*;
use iced_x86::{Instruction, Mnemonic, Register};
use ptslice_decoder::{Block, Trace};
use std::collections::BTreeMap;

/// More than a prologue takes before it touches an argument.
const PROLOGUE_SIZE: usize = 32;

/// gdb reads a unit as a whole, when it first needs any of it. So the functions get one of their own,
/// with only the types that they lead to.
pub fn describe(
    types: &Types,
    symbols: &[Symbol<'_>],
    trace: &Trace,
    ran: &BTreeMap<u64, Block>,
) -> Vec<DebugSection> {
    let (mut writer, table) = (Writer::default(), &types.table);
    writer.unit("BTF", |unit| {
        let mut used = Vec::new();
        for symbol in symbols.iter().filter(|symbol| symbol.is_code && symbol.size > 0) {
            if let Some(block) = ran.get(&symbol.address)
                && let Some(signature) = types.signature(symbol.address)
            {
                let code = instructions_in(trace, block.view, symbol.address, PROLOGUE_SIZE);
                add_function(unit, symbol, signature, &code);
                let parameters = signature.parameters.iter().map(|parameter| &parameter.meaning);
                used.extend(parameters.chain(&signature.result).filter_map(|it| it.type_id));
            }
        }
        add_with_parts(unit, table, used);
    });
    writer.unit("all BTF", |unit| {
        // Most prototypes belong only to a function.
        let is_wanted = |&id: &TypeId| !matches!(table.get(id), Type::Prototype(_));
        add_with_parts(unit, table, (0..table.next_id().0).map(TypeId).filter(is_wanted).collect());
        symbols.iter().filter(|it| !it.is_code).for_each(|it| add_variable(unit, types, it));
    });
    writer.finish()
}

/// Adds these types and all that they refer to, in the order of the table.
fn add_with_parts(unit: &mut Writer, table: &Table, mut pending: Vec<TypeId>) {
    let mut is_reached = vec![false; table.next_id().0 as usize];
    pending.push(TypeId::VOID);
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut is_reached[id.0 as usize], true) {
            continue;
        }
        match table.get(id) {
            Type::Pointer(of)
            | Type::Const(of)
            | Type::Qualified(of)
            | Type::Typedef { of, .. }
            | Type::Array { element: of, .. } => pending.push(*of),
            Type::Struct(found) => pending.extend(found.members.iter().map(|it| it.type_id)),
            Type::Prototype(found) => {
                pending.extend(found.parameters.iter().map(|it| it.1).chain([found.result]));
            }
            Type::Void | Type::Scalar { .. } | Type::Forward(_) | Type::Enum(_) | Type::Other => {}
        }
    }
    let reached = (0..).zip(is_reached).filter(|&(_, is_reached)| is_reached);
    reached.for_each(|(id, _)| add_type(unit, table, TypeId(id)));
}

fn of_type(id: TypeId) -> (DwAt, Value<'static>) {
    (DW_AT_type, Value::Type(id))
}

fn add_type(unit: &mut Writer, table: &Table, id: TypeId) {
    let found = match table.get(id) {
        Type::Other => return,
        found => found,
    };
    unit.define(id);
    match *found {
        Type::Void | Type::Other => {
            unit.leaf(DW_TAG_unspecified_type, &[(DW_AT_name, Text("void"))])
        }
        Type::Scalar { ref name, size, kind } => {
            let encoding = match kind {
                Kind::Bool => DW_ATE_boolean,
                Kind::Signed => DW_ATE_signed,
                Kind::Unsigned => DW_ATE_unsigned,
                _ => DW_ATE_float,
            };
            let encoding = (DW_AT_encoding, Unsigned(encoding.0.into()));
            let attributes =
                [(DW_AT_name, Text(name)), (DW_AT_byte_size, Unsigned(size)), encoding];
            unit.leaf(DW_TAG_base_type, &attributes);
        }
        Type::Pointer(target) => unit.leaf(DW_TAG_pointer_type, &[of_type(target)]),
        Type::Const(of) => unit.leaf(DW_TAG_const_type, &[of_type(of)]),
        // The table doesn't keep which qualifier it was, and gdb prints values the same with any.
        Type::Qualified(of) => unit.leaf(DW_TAG_volatile_type, &[of_type(of)]),
        Type::Typedef { ref name, of } => {
            unit.leaf(DW_TAG_typedef, &[(DW_AT_name, Text(name)), of_type(of)]);
        }
        Type::Array { element, length } => {
            unit.open(DW_TAG_array_type, &[of_type(element)]);
            unit.leaf(DW_TAG_subrange_type, &[(DW_AT_count, Unsigned(length))]);
            unit.close();
        }
        Type::Forward(ref name) => {
            unit.leaf(
                DW_TAG_structure_type,
                &[(DW_AT_name, Text(name)), (DW_AT_declaration, Flag)],
            );
        }
        Type::Struct(ref found) => add_struct(unit, found),
        Type::Enum(ref found) => add_enum(unit, found),
        Type::Prototype(ref prototype) => {
            unit.open(
                DW_TAG_subroutine_type,
                &[(DW_AT_prototyped, Flag), of_type(prototype.result)],
            );
            for &(_, id) in &prototype.parameters {
                unit.leaf(DW_TAG_formal_parameter, &[of_type(id)]);
            }
            unit.close();
        }
    }
}

fn add_struct(unit: &mut Writer, Struct { name, size, is_union, members }: &Struct) {
    let tag = if *is_union { DW_TAG_union_type } else { DW_TAG_structure_type };
    unit.open(tag, &[(DW_AT_name, Text(name)), (DW_AT_byte_size, Unsigned(*size))]);
    for member in members {
        let attributes = [
            (DW_AT_name, Text(&member.name)),
            of_type(member.type_id),
            (DW_AT_data_bit_offset, Unsigned(member.bit_offset)),
            (DW_AT_bit_size, member.bits.map_or(Absent, Unsigned)),
        ];
        unit.leaf(DW_TAG_member, &attributes);
    }
    unit.close();
}

fn add_enum(unit: &mut Writer, Enum { name, size, enumerators }: &Enum) {
    unit.open(
        DW_TAG_enumeration_type,
        &[(DW_AT_name, Text(name)), (DW_AT_byte_size, Unsigned(*size))],
    );
    for (name, value) in enumerators {
        unit.leaf(
            DW_TAG_enumerator,
            &[(DW_AT_name, Text(name)), (DW_AT_const_value, Signed(*value))],
        );
    }
    unit.close();
}

fn add_variable(
    unit: &mut Writer,
    types: &Types,
    &Symbol { name, module, address, .. }: &Symbol<'_>,
) {
    let declared = types.table.declarations(module).and_then(|it| it.variables.get(name));
    // Of several variables with one name, the type may be any one's.
    if let Some(id) = declared.filter(|_| types.address_of(name).is_some()) {
        let location = (DW_AT_location, At(address));
        unit.leaf(
            DW_TAG_variable,
            &[(DW_AT_name, Text(name)), of_type(id), (DW_AT_external, Flag), location],
        );
    }
}

/// Without the compiler's word, an argument is only known while the prologue leaves it in its register.
fn add_function(
    unit: &mut Writer,
    symbol: &Symbol<'_>,
    signature: &Signature,
    code: &[Instruction],
) {
    let result = signature.result.as_ref().and_then(|result| result.type_id);
    unit.open(
        DW_TAG_subprogram,
        &[
            (DW_AT_name, Text(symbol.name)),
            (DW_AT_external, Flag),
            (DW_AT_prototyped, Flag),
            of_type(result.unwrap_or(TypeId::VOID)),
            (DW_AT_low_pc, Address(symbol.address)),
            (DW_AT_high_pc, Unsigned(symbol.size)),
        ],
    );
    let harmless = code.iter().take_while(|instruction| keeps_arguments(instruction));
    let end = harmless.last().map_or(symbol.address, Instruction::next_ip).saturating_add(1);
    for parameter in &signature.parameters {
        let type_id = parameter.meaning.type_id.unwrap_or(TypeId::VOID);
        let mut attributes = vec![(DW_AT_name, Text(&parameter.name)), of_type(type_id)];
        if let Passed::Register(register) = parameter.passed
            && let Some(number) = X86_64::name_to_register(&format!("{register:?}").to_lowercase())
        {
            attributes.push((DW_AT_location, InRegister(number.0 as u8, symbol.address..end)));
        }
        unit.leaf(DW_TAG_formal_parameter, &attributes);
    }
    unit.close();
}

fn keeps_arguments(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Push => true,
        Mnemonic::Mov => instruction.op0_register() == Register::RBP,
        _ => false,
    }
}
