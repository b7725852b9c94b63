//! A line of `ptslice list`.

use crate::render::terminal::{DIM, NAME};
use ptslice_live::list::Entry;
use ptslice_text::printable;
use std::io::Write;

pub fn write(out: &mut impl Write, entry: &Entry) -> std::io::Result<()> {
    if let Some(number) = entry.number {
        write!(out, "{number:3}  ")?;
    }
    write!(out, "{NAME}{}{NAME:#}", printable(&entry.name))?;
    if let Some(fields) = &entry.fields {
        write!(out, "({})", printable(&fields.join(", ")))?;
    }
    if let Some(alias) = entry.alias {
        write!(out, "  {DIM}also {alias}{DIM:#}")?;
    }
    writeln!(out)
}
