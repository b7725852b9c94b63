//! An instruction's source lines, as text and as JSON.

use crate::render::terminal::{DIM, NAME};
use ptslice_analysis::{Place, SourceLine};
use ptslice_text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// One line for each inlined function, outermost first.
pub fn write_source(place: &Place, indent: usize, out: &mut dyn Write) -> io::Result<()> {
    for SourceLine { frame, text, .. } in place.source.iter().rev() {
        let (line, function) = (frame.to_string(), frame.function.as_deref().unwrap_or("?"));
        write!(
            out,
            "{:indent$}{DIM}{}{DIM:#} {NAME}{}{NAME:#}",
            "",
            printable(&line),
            printable(function)
        )?;
        if let Some(text) = text {
            write!(out, "  {}", source_text(text))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A line of source, safe to print.
pub fn source_text(text: &str) -> String {
    printable(&text.replace('\t', " ")).into_owned()
}

/// `function` is the one that was running, which a `.cold` part's symbol is not.
pub fn to_json(place: &Place, function: &str) -> Value {
    let line = |SourceLine { frame, text, .. }: &SourceLine| json!({"function": frame.function, "file": frame.file, "line": frame.line, "text": text});
    json!({
        "function": function,
        "symbol": place.symbol,
        "offset": place.offset,
        "address": format!("{:#x}", place.address),
        "instruction": place.instruction,
        "source": place.source.iter().map(line).collect::<Vec<_>>(),
    })
}
