//! Writes JSON that is safe on a terminal.

use anyhow::Result;
use ptslice_decoder::in_order;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;
use std::io::{self, BufWriter, Write};

pub const SCHEMA: u32 = 1;

/// So many rows go to a thread at once.
const BUNCH: usize = 256;

/// One value on one line.
pub fn write_line(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    let mut line = Vec::with_capacity(1024);
    append_line(value, &mut line)?;
    Ok(out.write_all(&line)?)
}

pub fn append_line(value: &impl Serialize, text: &mut Vec<u8>) -> Result<()> {
    serialize(value, Safe::default(), &mut *text)?;
    text.push(b'\n');
    Ok(())
}

/// One object, with each object in its lists on a line of its own. So is each key after the first few.
pub fn write_rows(
    value: &impl Serialize,
    keys_on_first_line: usize,
    out: &mut dyn Write,
) -> Result<()> {
    let mut out = BufWriter::new(out);
    let formatter = Safe { keys_on_first_line: Some(keys_on_first_line), ..Safe::default() };
    serialize(value, formatter, &mut out)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// One value, indented for people.
pub fn write_indented(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    write_escaped(&serde_json::to_string_pretty(value)?, out)?;
    Ok(writeln!(out)?)
}

fn serialize(value: &impl Serialize, formatter: Safe, out: impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, formatter))?)
}

/// JSON lets DEL and the C1 controls stand as they are, and a terminal would obey them.
fn write_escaped(json: &str, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return out.write_all(json.as_bytes());
    }
    json.chars().try_for_each(|c| match c {
        '\u{7f}'..='\u{9f}' => write!(out, "\\u{:04x}", c as u32),
        _ => write!(out, "{c}"),
    })
}

/// A long list of objects for [`write_rows`]. It is written on all threads, and never held whole.
pub struct Rows<'a, Item, ToRow> {
    pub items: &'a [Item],
    pub to_row: ToRow,
    pub threads: usize,
}

impl<'a, Item: Sync, Row: Serialize, ToRow: Fn(&'a Item) -> Row + Sync> Rows<'a, Item, ToRow> {
    fn render(&self, items: &'a [Item]) -> io::Result<Rendered> {
        let mut text = Vec::new();
        for item in items {
            text.extend_from_slice(if text.is_empty() { b"\n" } else { b",\n" });
            serialize(&(self.to_row)(item), Safe::default(), &mut text)?;
        }
        Ok(Rendered(text))
    }
}

impl<'a, Item: Sync, Row: Serialize, ToRow: Fn(&'a Item) -> Row + Sync> Serialize
    for Rows<'a, Item, ToRow>
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let write = |rows: io::Result<_>| list.serialize_element(&rows.map_err(S::Error::custom)?);
        let bunches = self.items.chunks(BUNCH);
        let threads = self.threads.min(bunches.len());
        in_order::try_for_each(bunches, threads, |items| self.render(items), write)?;
        list.end()
    }
}

/// JSON that is written as it is.
struct Rendered(Vec<u8>);

impl Serialize for Rendered {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

#[derive(Default)]
struct Safe {
    /// How many keys are still to go on the first line; `None` if there is to be only one line.
    keys_on_first_line: Option<usize>,
    open_objects: usize,
    open_arrays: usize,
}

impl Formatter for Safe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        write_escaped(text, out)
    }

    /// Only [`Rendered`] comes as bytes. serde_json's own raw values would be parsed once more.
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, json: &[u8]) -> io::Result<()> {
        out.write_all(json)
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        let is_row =
            self.keys_on_first_line.is_some() && (self.open_objects, self.open_arrays) == (1, 1);
        self.open_objects += 1;
        out.write_all(if is_row { b"\n{" } else { b"{" })
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_objects -= 1;
        out.write_all(b"}")
    }

    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_arrays += 1;
        out.write_all(b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_arrays -= 1;
        out.write_all(b"]")
    }

    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        if !is_first {
            out.write_all(b",")?;
        }
        match &mut self.keys_on_first_line {
            Some(0) if self.open_objects == 1 => out.write_all(b"\n")?,
            Some(left) if self.open_objects == 1 => *left -= 1,
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn no_form_lets_a_control_character_through_and_each_reads_back() {
        let value = json!({"a": "\u{9b}2J\u{7f}é</script>", "rows": [{"b": [{}]}, {"\u{85}": 1}]});
        let (mut line, mut rows, mut indented) = (Vec::new(), Vec::new(), Vec::new());
        write_indented(&value, &mut indented).unwrap();
        write_line(&value, &mut line).unwrap();
        write_rows(&value, 1, &mut rows).unwrap();
        for (text, lines) in [(line, 1), (rows, 4), (indented, 13)] {
            let text = String::from_utf8(text).unwrap();
            assert_eq!(text.lines().count(), lines, "{text}");
            assert!(!text.replace('\n', "").contains(char::is_control), "{text:?}");
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
        }
    }

    #[test]
    fn rows_from_several_threads_are_written_as_a_plain_list_is() {
        fn object(rows: impl Serialize) -> Vec<u8> {
            let mut text = Vec::new();
            write_rows(&std::collections::BTreeMap::from([("rows", rows)]), 0, &mut text).unwrap();
            text
        }
        let to_row = |number: &usize| json!({"number": number, "inner": [{"text": "\u{9b}"}]});
        for count in [0, 1, BUNCH, 5 * BUNCH + 1] {
            let items = Vec::from_iter(0..count);
            let plain = object(Vec::from_iter(items.iter().map(to_row)));
            for threads in [1, 3] {
                assert!(object(Rows { items: &items, to_row, threads }) == plain, "{count} rows");
            }
        }
    }
}
