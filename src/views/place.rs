//! An instruction that ran, as views name it: by symbol and offset, and by source line if there is one.

use crate::source::{Frame, Sources};
use crate::terminal::{DIM, NAME, printable};
use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, OpKind};
use ptslice_decoder::{Block, Trace, View};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::rc::Rc;

/// The longest that x86 allows.
const MAX_INSTRUCTION: usize = 15;

/// A block's instructions.
pub fn instructions(trace: &Trace, block: &Block) -> Vec<Instruction> {
    let code = trace.code(block.view, block.address, block.bytes.into());
    let decoder =
        Decoder::with_ip(block.view.bitness(), &code, block.address, DecoderOptions::NONE);
    decoder.into_iter().take(block.instructions.into()).collect()
}

/// An invalid one if the code isn't at hand.
pub fn instruction_at(trace: &Trace, view: View, address: u64) -> Instruction {
    let code = trace.code(view, address, MAX_INSTRUCTION);
    Decoder::with_ip(view.bitness(), &code, address, DecoderOptions::NONE).decode()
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
pub fn disassemble(trace: &Trace, view: View, instruction: &Instruction) -> String {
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

pub struct Place {
    /// `vfs_read+0x1c`.
    pub name: String,
    pub instruction: String,
    address: u64,
    symbol: String,
    offset: u64,
    /// Innermost first.
    frames: Rc<[Frame]>,
    texts: Vec<Option<String>>,
}

impl Place {
    /// `address` is one of `block`'s.
    pub fn new(
        trace: &Trace,
        sources: &mut Sources<'_>,
        block: &Block,
        address: u64,
    ) -> Result<Self> {
        let frames = sources.frames(block.view, address)?;
        Ok(Self {
            name: symbolic(trace, block.view, address),
            instruction: disassemble(
                trace,
                block.view,
                &instruction_at(trace, block.view, address),
            ),
            address,
            symbol: block.symbol.name.clone(),
            offset: address.wrapping_sub(block.symbol_start),
            texts: frames.iter().map(|frame| Some(sources.text(frame)?.trim().into())).collect(),
            frames,
        })
    }

    /// The line in the symbol's own function, past all inlining.
    pub fn outer_line(&self) -> Option<String> {
        self.frames.last().map(ToString::to_string)
    }

    /// One line for each inlined function, outermost first.
    pub fn write_source(&self, indent: usize, out: &mut dyn Write) -> io::Result<()> {
        for (frame, text) in self.frames.iter().zip(&self.texts).rev() {
            let (line, function) = (frame.to_string(), frame.function.as_deref().unwrap_or("?"));
            write!(
                out,
                "{:indent$}{DIM}{}{DIM:#} {NAME}{}{NAME:#}",
                "",
                printable(&line),
                printable(function)
            )?;
            text.iter().try_for_each(|text| write!(out, "  {}", source_text(text)))?;
            writeln!(out)?;
        }
        Ok(())
    }

    /// `function` is the one that was running, which a `.cold` part's symbol is not.
    pub fn json(&self, function: &str) -> Value {
        let frame = |(frame, text): (&Frame, _)| json!({"function": frame.function, "file": frame.file, "line": frame.line, "text": text});
        json!({
            "function": function,
            "symbol": self.symbol,
            "offset": self.offset,
            "address": format!("{:#x}", self.address),
            "instruction": self.instruction,
            "source": self.frames.iter().zip(&self.texts).map(frame).collect::<Vec<_>>(),
        })
    }
}

/// A line of source, safe to print.
pub fn source_text(text: &str) -> String {
    printable(&text.trim().replace('\t', " ")).into_owned()
}
