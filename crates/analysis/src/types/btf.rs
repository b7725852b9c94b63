//! Reads BTF, as the kernel's Documentation/bpf/btf.rst describes it.
//!
//! A module's BTF is *split*: its ids and its strings go on where the core kernel's end.

use super::table::{
    Declarations, Enum, Kind, Member, Name, Prototype, Struct, Table, Type, TypeId,
};
use anyhow::{Context, Result, bail, ensure};
use arcstr::ArcStr;

const MAGIC_AND_VERSION: [u8; 3] = [0x9f, 0xeb, 1];
/// The kernel's own limit on a symbol's length.
const MAX_NAME: usize = 512;
const NO_STRING: &str = "one of its names is no string";

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// What split BTF builds on.
pub(super) struct Base {
    strings: ArcStr,
    /// The first id that is not the core kernel's.
    end: TypeId,
}

/// Fills an empty table with the core kernel's types. After an error it is still empty.
pub(super) fn read_kernel(table: &mut Table, bytes: &[u8]) -> Result<Base> {
    let strings = read(table, None, bytes, &Base { strings: ArcStr::new(), end: table.next_id() })?;
    Ok(Base { strings, end: table.next_id() })
}

/// After an error the table is as it was.
pub(super) fn read_module(table: &mut Table, name: &str, bytes: &[u8], base: &Base) -> Result<()> {
    read(table, Some(name), bytes, base).map(drop)
}

/// Returns the strings.
fn read(table: &mut Table, module: Option<&str>, bytes: &[u8], base: &Base) -> Result<ArcStr> {
    ensure!(bytes.starts_with(&MAGIC_AND_VERSION), "it does not start like BTF of version 1");
    let mut header = Words(bytes);
    let [_, header_size] = header.take()?;
    let mut section = || {
        let [offset, size] = header.take()?.map(|word| word as usize);
        let found = bytes.get(header_size as usize + offset..).and_then(|rest| rest.get(..size));
        found.context("it is cut short")
    };
    let (types, strings) = (section()?, section()?);
    let strings = ArcStr::from(str::from_utf8(strings).ok().context(NO_STRING)?);
    let mut reader = Reader {
        words: Words(types),
        strings: &strings,
        base,
        first: table.next_id(),
        greatest: TypeId::VOID,
        declarations: Declarations::default(),
    };
    let mut found = Vec::new();
    while !reader.words.0.is_empty() {
        found.push(reader.next_type()?);
    }
    let end = reader.first.0 as usize + found.len();
    ensure!((reader.greatest.0 as usize) < end, "it refers to a type that it lacks");
    for each in found {
        table.add(each);
    }
    table.declare(module, reader.declarations);
    Ok(strings)
}

struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u32; N]> {
        let (taken, rest) = self.0.split_at_checked(4 * N).context("it is cut short")?;
        self.0 = rest;
        let (words, _) = taken.as_chunks();
        Ok(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
    }
}

struct Reader<'a> {
    words: Words<'a>,
    strings: &'a ArcStr,
    base: &'a Base,
    /// The id in the table of this file's first type.
    first: TypeId,
    /// Of the ids that were referred to.
    greatest: TypeId,
    declarations: Declarations,
}

impl Reader<'_> {
    fn next_type(&mut self) -> Result<Type> {
        let [name, info, size_or_type] = self.words.take()?;
        let (name, size) = (self.name(name)?, u64::from(size_or_type));
        let (kind, count, has_flag) = (info >> 24 & 0x7f, info & 0xff_ffff, info >> 31 == 1);
        Ok(match kind {
            kind::INT => {
                let [encoding] = self.words.take()?;
                let kind = match encoding >> 24 {
                    4 => Kind::Bool,
                    1 | 3 => Kind::Signed,
                    _ => Kind::Unsigned,
                };
                Type::Scalar { name, size, kind }
            }
            kind::FLOAT => Type::Scalar { name, size, kind: Kind::Other },
            kind::PTR => Type::Pointer(self.id(size_or_type)),
            kind::ARRAY => {
                let [element, _, length] = self.words.take()?;
                Type::Array { element: self.id(element), length: length.into() }
            }
            kind::STRUCT | kind::UNION => {
                let members = (0..count).map(|_| self.member(has_flag)).collect::<Result<_>>()?;
                Type::Struct(Struct { name, size, is_union: kind == kind::UNION, members })
            }
            kind::ENUM | kind::ENUM64 => {
                let enumerators = (0..count).map(|_| self.enumerator(kind, has_flag));
                Type::Enum(Enum { name, size, enumerators: enumerators.collect::<Result<_>>()? })
            }
            kind::FWD => Type::Forward(name),
            kind::TYPEDEF => Type::Typedef { name, of: self.id(size_or_type) },
            kind::CONST => Type::Const(self.id(size_or_type)),
            kind::VOLATILE | kind::RESTRICT | kind::TYPE_TAG => {
                Type::Qualified(self.id(size_or_type))
            }
            kind::FUNC_PROTO => Type::Prototype(self.prototype(size_or_type, count)?),
            kind::FUNC => {
                let id = self.id(size_or_type);
                self.declarations.functions.add(name, id, |known| known == id);
                Type::Other
            }
            kind::VAR => {
                let ([_linkage], id) = (self.words.take()?, self.id(size_or_type));
                self.declarations.variables.add(name, id, |known| known == id);
                Type::Other
            }
            kind::DATASEC => {
                (0..count).try_for_each(|_| self.words.take::<3>().map(drop))?;
                Type::Other
            }
            kind::DECL_TAG => self.words.take::<1>().map(|_| Type::Other)?,
            _ => bail!("it has a type of the unknown kind {kind}"),
        })
    }

    fn member(&mut self, has_bitfields: bool) -> Result<Member> {
        let [name, type_id, offset] = self.words.take()?;
        let (offset, bits) =
            if has_bitfields { (offset & 0xff_ffff, offset >> 24) } else { (offset, 0) };
        Ok(Member {
            name: self.name(name)?,
            type_id: self.id(type_id),
            bit_offset: offset.into(),
            bits: if bits > 0 { Some(bits.into()) } else { None },
        })
    }

    fn enumerator(&mut self, kind: u32, is_signed: bool) -> Result<(Name, i64)> {
        let [name, low] = self.words.take()?;
        let value = if kind == kind::ENUM64 {
            let [high] = self.words.take()?;
            i64::from(high) << 32 | i64::from(low)
        } else if is_signed {
            (low as i32).into()
        } else {
            low.into()
        };
        Ok((self.name(name)?, value))
    }

    fn prototype(&mut self, result: u32, count: u32) -> Result<Prototype> {
        let mut found =
            Prototype { result: self.id(result), parameters: Vec::new(), is_variadic: false };
        for _ in 0..count {
            match self.words.take()? {
                [_, 0] => found.is_variadic = true,
                [name, id] => found.parameters.push((self.name(name)?, self.id(id))),
            }
        }
        Ok(found)
    }

    fn id(&mut self, in_file: u32) -> TypeId {
        let id = match in_file.checked_sub(self.base.end.0) {
            Some(own) => self.first.0.saturating_add(own),
            None => in_file,
        };
        self.greatest.0 = self.greatest.0.max(id);
        TypeId(id)
    }

    fn name(&self, offset: u32) -> Result<Name> {
        let offset = offset as usize;
        let (strings, start) = match offset.checked_sub(self.base.strings.len()) {
            Some(own) => (self.strings, own),
            None => (&self.base.strings, offset),
        };
        let rest = strings.get(start..).unwrap_or_default().as_bytes();
        let length = memchr::memchr(0, &rest[..rest.len().min(MAX_NAME)]).context(NO_STRING)?;
        Ok(strings.substr(start..start + length))
    }
}
