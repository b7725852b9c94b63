//! A tracepoint's `format` file, and reading fields from its raw samples.

use crate::bytes::MAX_NAME;

/// The kernel's limit on a probe's arguments, and the fields that all events have.
const MAX_FIELDS: usize = 128 + 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub name: String,
    pub id: u64,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// The C type, without the length of an array.
    pub c_type: String,
    pub is_array: bool,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
}

impl Format {
    /// `None` if the text has no name or id. Fields that make no sense are left out.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = || text.lines().filter(|line| line.len() <= MAX_NAME);
        let value = |key| lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Self {
            name: value("name:")?.to_owned(),
            id: value("ID:")?.parse().ok()?,
            fields: lines().filter_map(Field::parse).take(MAX_FIELDS).collect(),
        })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields that are not the kernel's own bookkeeping.
    pub fn arguments(&self) -> impl Iterator<Item = &Field> {
        let is_internal = |name: &str| name.starts_with("common_") || name.starts_with("__");
        self.fields.iter().filter(move |field| !is_internal(&field.name))
    }
}

impl Field {
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.trim_start().strip_prefix("field:")?.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok();
        let (offset, size, signed) = (number("offset:")?, number("size:")?, number("signed:"));
        let is_array = declaration.ends_with(']');
        let declaration = if is_array { declaration.rsplit_once('[')?.0 } else { declaration };
        let (c_type, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        Some(Self {
            name: name.to_owned(),
            c_type: c_type.trim().to_owned(),
            is_array,
            offset: offset.into(),
            size: size.into(),
            signed: signed == Some(1),
        })
    }

    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        raw.get(self.offset..self.offset + self.size)
    }

    /// The value of a scalar, sign-extended if it is signed.
    #[inline]
    pub fn integer(&self, raw: &[u8]) -> Option<u64> {
        Some(match (self.bytes(raw)?, self.signed) {
            (&[byte], true) => byte as i8 as u64,
            (&[byte], false) => byte.into(),
            (&[a, b], true) => i16::from_le_bytes([a, b]) as u64,
            (&[a, b], false) => u16::from_le_bytes([a, b]).into(),
            (&[a, b, c, d], true) => i32::from_le_bytes([a, b, c, d]) as u64,
            (&[a, b, c, d], false) => u32::from_le_bytes([a, b, c, d]).into(),
            (bytes, _) => u64::from_le_bytes(bytes.try_into().ok()?),
        })
    }

    /// The bytes of a character array or a dynamic string, up to the first NUL.
    pub fn text<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let bytes = if self.c_type.starts_with("__data_loc") {
            let location = self.integer(raw)? as u32;
            raw.get((location & 0xffff) as usize..)?.get(..(location >> 16) as usize)?
        } else if self.is_array && self.c_type.ends_with("char") {
            self.bytes(raw)?
        } else {
            return None;
        };
        bytes.split(|&byte| byte == 0).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: probe\nID: 7\nformat:\n\
        \tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;\n\
        \tfield:const char * path;\toffset:4;\tsize:8;\tsigned:0;\n\
        \tfield:__data_loc char[] __path_val;\toffset:12;\tsize:4;\tsigned:0;\n\
        \tfield:char comm[4];\toffset:16;\tsize:4;\tsigned:0;\n";

    #[test]
    fn reads_scalars_arrays_and_dynamic_strings() {
        let format = Format::parse(FORMAT).unwrap();
        let raw = b"\xfe\xff\xff\xff\x10\0\0\0\0\0\0\0\x14\0\x03\0sh\0\0/a\0";
        let field = |name| format.field(name).unwrap();
        assert_eq!(field("common_pid").integer(raw), Some(-2i64 as u64));
        assert_eq!(field("path").integer(raw), Some(16));
        assert_eq!(field("__path_val").text(raw), Some(&b"/a"[..]));
        assert_eq!(field("comm").text(raw), Some(&b"sh"[..]));
        assert_eq!(field("__path_val").text(&raw[..21]), None);
        assert_eq!(format.arguments().map(|f| &f.name[..]).collect::<Vec<_>>(), ["path", "comm"]);
    }
}
