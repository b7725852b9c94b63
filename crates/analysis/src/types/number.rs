//! A number as a person reads it.

use super::kernel::Types;
use super::meaning::{Meaning, Reading};
use super::table::{Enum, Kind, MAX_DEPTH, Type, TypeId};
use super::word::{KERNEL_IMAGE, is_kernel_pointer, low_bits, sign_extended};
use crate::values::Memory;
use ptslice_kernel::syscall::constants::{
    Constant, Constants, Style, format_bits, format_mode, format_number, format_string,
};
use ptslice_kernel::syscall::{errno_name, errno_of};

/// PATH_MAX.
const MAX_STRING: usize = 4096;
/// A longer string is cut.
const MAX_SHOWN: usize = 80;

/// Structs that are known by a string, each with the member that points to it.
const NAMED: [(&str, &str); 4] = [
    ("dentry", "d_name.name"),
    ("file_system_type", "name"),
    ("filename", "name"),
    ("kmem_cache", "name"),
];

/// A number with what its type says about it.
struct Number {
    /// Without the bits beyond its width.
    bits: u64,
    signed: i64,
    /// Inside any wrapper.
    type_id: Option<TypeId>,
    kind: Kind,
}

impl Types {
    /// `FMODE_READ|FMODE_LSEEK`, `TCP_LISTEN`, `true`, `-EINVAL`, `0644`, `NULL` or `&init_net`.
    /// The bits beyond the type's width are ignored.
    pub fn format(&self, meaning: &Meaning, value: u64) -> String {
        let number = self.number(meaning, value);
        let Number { bits, signed, type_id, .. } = number;
        if number.kind == Kind::Pointer {
            return self.format_pointer(bits);
        } else if let Some(set) = self.constants(meaning) {
            return match set.style {
                Style::Flags => set
                    .format(bits)
                    .or_else(|| format_nearly_all(set, bits))
                    .unwrap_or_else(|| format_bits(bits)),
                Style::Values if number.kind == Kind::Signed => {
                    set.format(signed as u64).unwrap_or_else(|| format_number(signed))
                }
                Style::Values => set.format(bits).unwrap_or_else(|| format_number(bits as i64)),
            };
        }
        match (type_id.map(|id| self.table.resolved(id)), number.kind) {
            _ if self.is_called(type_id, "umode_t") => format_mode(bits),
            _ if self.is_called(type_id, "__be16") => {
                format!("htons({})", (bits as u16).swap_bytes())
            }
            _ if self.is_called(type_id, "__be32") => {
                format!("htonl({})", format_bits((bits as u32).swap_bytes().into()))
            }
            (Some(Type::Enum(found)), _) => format_enum(found, &number),
            (_, Kind::Bool) if bits <= 1 => (bits == 1).to_string(),
            _ if meaning.reading == Reading::Bits => format_bits(bits),
            (_, Kind::Signed) if meaning.reading == Reading::Status => {
                format_errno(signed).unwrap_or_else(|| format_number(signed))
            }
            (_, Kind::Signed) if signed < 0 && signed >= i32::MIN.into() => signed.to_string(),
            (_, Kind::Unsigned) if bits >> 63 == 1 => format_bits(bits),
            _ => format_number(bits as i64),
        }
    }

    /// The same for bits that are tested: `O_APPEND`, `S_IFMT`.
    pub fn format_mask(&self, meaning: &Meaning, mask: u64) -> String {
        let Number { bits, type_id, .. } = self.number(meaning, mask);
        let named = match (self.constants(meaning), type_id.map(|id| self.table.resolved(id))) {
            (Some(set), _) => set.format_mask(bits),
            (_, Some(Type::Enum(found))) => as_flags(found).and_then(|set| set.format_mask(bits)),
            _ if self.is_called(type_id, "umode_t") => Some(format_mode(bits)),
            _ => None,
        };
        named.unwrap_or_else(|| format_bits(bits))
    }

    /// What the bits of a mask are, if they are a field with named values: `DCACHE_MISS_TYPE`.
    pub fn format_field(&self, meaning: &Meaning, mask: u64, value: u64) -> Option<String> {
        let mut constants = self.constants(meaning)?.all.iter();
        Some(constants.find(|it| it.mask == mask && it.value == value)?.name.to_string())
    }

    /// The name of the struct at an address, if it is one of those that are known by a string.
    pub fn name_of(&self, tag: &str, base: u64, memory: &Memory) -> Option<Vec<u8>> {
        let (holder, member) = NAMED.iter().find(|named| named.0 == tag)?;
        memory.string(self.read_member(base, holder, member, memory)?, MAX_STRING)
    }

    /// Like [`Types::format`], with the string that a pointer leads to if memory has it.
    pub fn describe(&self, meaning: &Meaning, value: u64, memory: &Memory) -> String {
        self.string(meaning, value, memory)
            .map_or_else(|| self.format(meaning, value), |it| quote(&it))
    }

    /// Whether it is a `const char *`. Without `const` that is mostly a buffer yet to be written.
    pub fn is_text(&self, meaning: &Meaning) -> bool {
        meaning.type_id.and_then(|id| self.table.pointee(id)).is_some_and(|target| {
            self.table.is_const(target)
                && matches!(self.table.resolved(target), Type::Scalar { name, .. } if &**name == "char")
        })
    }

    /// The text of a `char *`, or the name in a struct that is known by one.
    pub fn string(&self, meaning: &Meaning, value: u64, memory: &Memory) -> Option<Vec<u8>> {
        let target = self.table.pointee(meaning.type_id?)?;
        match self.table.resolved(target) {
            _ if self.is_text(meaning) => memory.string(value, MAX_STRING),
            Type::Struct(found) if &*found.name == "qstr" => {
                let length = self.read_member(value, "qstr", "len", memory)? as usize;
                let start = self.read_member(value, "qstr", "name", memory)?;
                Some(memory.bytes(start, length.min(MAX_STRING)))
                    .filter(|text| text.len() == length)
            }
            Type::Struct(found) => self.name_of(&found.name, value, memory),
            _ => None,
        }
    }

    fn number(&self, meaning: &Meaning, value: u64) -> Number {
        let inside = |&id: &TypeId| match self.table.resolved(id) {
            Type::Struct(found) if found.is_wrapper() => Some(found.members[0].type_id),
            Type::Array { element, length: 1 } => Some(*element),
            _ => None,
        };
        let type_id = std::iter::successors(meaning.type_id, inside).take(MAX_DEPTH).last();
        let size = type_id.and_then(|id| self.size_of(id));
        let width = meaning.bits.or(size.map(|size| size * 8)).unwrap_or(64);
        Number {
            bits: low_bits(value, width),
            signed: sign_extended(value, width),
            type_id,
            kind: type_id.map_or(Kind::Other, |id| self.kind_of(id)),
        }
    }

    fn constants(&self, meaning: &Meaning) -> Option<&Constants> {
        self.flags.get(meaning.constants(&self.table)?)
    }

    fn is_called(&self, type_id: Option<TypeId>, typedef: &str) -> bool {
        type_id.is_some_and(|id| self.table.typedefs(id).any(|name| name == typedef))
    }

    fn format_pointer(&self, address: u64) -> String {
        if address == 0 {
            return "NULL".into();
        } else if let Some(errno) = format_errno(address as i64) {
            return format!("ERR_PTR({errno})");
        }
        match self.symbol(address) {
            Some(symbol)
                if symbol.offset == 0 && address >= KERNEL_IMAGE && is_kernel_pointer(address) =>
            {
                format!("&{symbol}")
            }
            _ => format!("{address:#x}"),
        }
    }
}

/// In quotes, and cut if it is long.
pub fn quote(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    match text.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format_string(&text[..end]) + "...",
        None => format_string(&text),
    }
}

/// `all`, or `all but CAP_SYS_ADMIN`.
fn format_nearly_all(set: &Constants, bits: u64) -> Option<String> {
    let all = set.all.iter().fold(0, |all, flag| all | flag.value);
    match all & !bits {
        _ if bits & !all != 0 || bits.count_ones() < all.count_ones() / 2 + 1 => None,
        0 => Some("all".into()),
        missing => Some(format!("all but {}", set.format(missing)?)),
    }
}

/// `-ENOENT`.
fn format_errno(number: i64) -> Option<String> {
    Some(format!("-{}", errno_name(errno_of(number)?)?))
}

fn format_enum(found: &Enum, &Number { bits, signed, .. }: &Number) -> String {
    let is_it = |&&(_, value): &&(_, i64)| value == bits as i64 || value == signed;
    match found.enumerators.iter().find(is_it) {
        Some((name, _)) => name.to_string(),
        None => as_flags(found)
            .and_then(|set| set.format(bits))
            .unwrap_or_else(|| format_number(bits as i64)),
    }
}

/// The enum as a set of flags, if its values are too far apart to be a count.
fn as_flags(found: &Enum) -> Option<Constants> {
    let values = || found.enumerators.iter().map(|&(_, value)| value as u64);
    if !values().any(|value| value >= 4) || !values().all(|it| it == 0 || it.is_power_of_two()) {
        return None;
    }
    let flags = found.enumerators.iter();
    let all =
        flags.map(|(name, value)| Constant::new(name.to_string(), *value as u64, Style::Flags));
    Some(Constants { style: Style::Flags, all: all.collect() })
}
