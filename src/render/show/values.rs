//! The values that follow a function's name, an instruction or a branch.

use crate::render::terminal::DIM;
use ptslice_analysis::show::values::{Comparison, Operand, Operands, TypedCall};
use ptslice_text::printable;

/// `(fd=3, count=1) = -EBADF`.
pub fn call(TypedCall { arguments, is_variadic, result }: &TypedCall) -> String {
    let mut each: Vec<_> =
        arguments.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if *is_variadic {
        each.push("...".into());
    }
    let result = result.as_ref().map(|result| format!(" = {result}"));
    format!("({}){}", each.join(", "), result.unwrap_or_default())
}

/// `  # file->f_pos=0 → %rax=0`.
pub fn operands(Operands { read, written }: &Operands) -> String {
    match (list(read), list(written)) {
        (read, written) if read.is_empty() && written.is_empty() => String::new(),
        (read, written) if written.is_empty() => format!("  {DIM}#{DIM:#} {read}"),
        (read, written) if read.is_empty() => format!("  {DIM}# →{DIM:#} {written}"),
        (read, written) => format!("  {DIM}#{DIM:#} {read} {DIM}→{DIM:#} {written}"),
    }
}

/// `  # test $0x2,%al: file->f_mode=FMODE_READ, mask=FMODE_WRITE`.
pub fn comparison(Comparison { text, read }: &Comparison) -> String {
    let colon = if read.is_empty() { "" } else { ": " };
    format!("  {DIM}# {}{colon}{DIM:#}{}", printable(text), list(read))
}

fn list(operands: &[Operand]) -> String {
    let each = operands.iter().map(|Operand { name, value }| format!("{name}={value}"));
    printable(&each.collect::<Vec<_>>().join(", ")).into_owned()
}
