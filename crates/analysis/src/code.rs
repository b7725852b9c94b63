//! The instructions that ran, and their names and text.

use iced_x86::{Formatter, GasFormatter, Instruction, OpKind};
use ptslice_decoder::{Block, Trace, View, disassembly};

pub fn instructions_in(trace: &Trace, view: View, address: u64, bytes: usize) -> Vec<Instruction> {
    disassembly::instructions(view, address, &trace.code(view, address, bytes)).collect()
}

pub fn instructions_of(trace: &Trace, block: &Block) -> Vec<Instruction> {
    let mut instructions = instructions_in(trace, block.view, block.address, block.bytes.into());
    instructions.truncate(block.instructions.into());
    instructions
}

/// An invalid one if the code isn't at hand.
pub fn instruction_at(trace: &Trace, view: View, address: u64) -> Instruction {
    disassembly::instruction(view, address, &trace.code(view, address, disassembly::MAX_LENGTH))
}

/// The address of each of a block's instructions. The last stands in for any whose code isn't at hand.
pub fn addresses_of(trace: &Trace, block: &Block) -> impl Iterator<Item = u64> {
    let known = instructions_of(trace, block).into_iter().map(|instruction| instruction.ip());
    known.chain(std::iter::repeat(block.last)).take(block.instructions.into())
}

/// `vfs_read+0x1c`, or the address.
pub fn symbolic(trace: &Trace, view: View, address: u64) -> String {
    match trace.symbol(view, address) {
        Some(symbol) if symbol.offset == 0 => symbol.name.into(),
        Some(symbol) => format!("{}+{:#x}", symbol.name, symbol.offset),
        None => format!("{address:#x}"),
    }
}

/// In AT&T syntax, as the kernel's tools print it, with a branch's target by name.
pub fn text_of(trace: &Trace, view: View, instruction: &Instruction) -> String {
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_signed_immediate_operands(true);
    options.set_rip_relative_addresses(true);
    if matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64) {
        formatter.format_mnemonic(instruction, &mut text);
        return format!("{text} {}", symbolic(trace, view, instruction.near_branch_target()));
    }
    formatter.format(instruction, &mut text);
    text
}
