//! The name of what lay at an address.

use super::arrays::Element;
use super::observer::Labels;
use crate::types::Meaning;
use crate::types::layout::{self, bits_of};
use crate::types::member::{Members, Query, is_base};
use crate::types::table::{Kind, TypeId};
use crate::types::word::low_bits;
use crate::values::Memory;
use std::ops::Range;

/// A struct at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Its tag, such as `file`.
    pub name: String,
    pub base: u64,
    pub size: u64,
    pub type_id: TypeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A member of a struct, wherever that lies.
    Field,
    /// Any other global or per-CPU variable.
    Global,
}

/// The member or variable that an access touched.
#[derive(Clone, Debug)]
pub struct Field {
    /// The innermost struct with a tag, a dot and the member: `netns_ipv4.sysctl_ip_default_ttl`.
    /// Where a union or a wide access leaves a few members, all are there, with `|` between them.
    /// A variable's name is its symbol.
    pub name: String,
    /// From the outermost struct: `signal_struct.rlim[7].rlim_cur`.
    pub path: String,
    /// As C would reach it: `current->signal->rlim[7].rlim_cur`, `file->f_mode`.
    pub expression: String,
    pub origin: Origin,
    /// The outermost struct.
    pub object: Option<Object>,
    /// It has no type if several members are named.
    pub meaning: Meaning,
    /// Whether the access, with its mask, covers all of it.
    pub is_whole: bool,
    access: u64,
    /// Of the member, from the first bit of the access.
    bits: Range<i64>,
}

impl Field {
    /// Moves a value, a mask or a constant of the access to the member's own bit positions.
    pub fn align(&self, value: u64) -> u64 {
        let shift = self.bits.start.unsigned_abs().min(64) as u32;
        let moved = if self.bits.start < 0 {
            value.unbounded_shl(shift)
        } else {
            value.unbounded_shr(shift)
        };
        low_bits(moved, self.bits.end.abs_diff(self.bits.start))
    }

    /// Whether the access, if it has this size, reaches all of the member.
    pub(crate) fn is_covered_by(&self, size: u64) -> bool {
        self.bits.start >= 0 && self.bits.end.unsigned_abs().div_ceil(8) <= size
    }

    /// The whole member's value, if it is a number and memory has it.
    pub fn read(&self, memory: &Memory) -> Option<u64> {
        let (byte, shift) = (self.bits.start.div_euclid(8), self.bits.start.rem_euclid(8) as u64);
        let width = self.bits.end.abs_diff(self.bits.start);
        let size = Some((shift + width).div_ceil(8) as usize).filter(|&size| size <= 8)?;
        Some(low_bits(memory.number(self.access.wrapping_add_signed(byte), size)? >> shift, width))
    }

    /// One that is just what was accessed, and has no type.
    fn plain(name: String, access: u64, size: u64) -> Self {
        Self {
            path: name.clone(),
            expression: name.clone(),
            name,
            origin: Origin::Global,
            object: None,
            meaning: Meaning::default(),
            is_whole: true,
            access,
            bits: 0..size.min(u32::MAX.into()) as i64 * 8,
        }
    }

    /// `member` counts from the holder's start, and `mask` from the access.
    fn locate(&mut self, holder: &Holder<'_>, member: &Range<u64>, mask: u64) {
        let (start, accessed) = ((self.access - holder.base) as i64 * 8, self.bits.end);
        self.bits = member.start as i64 - start..member.end as i64 - start;
        let all = low_bits(u64::MAX, member.end - member.start);
        self.is_whole =
            self.bits.start >= 0 && self.bits.end <= accessed && self.align(mask) == all;
    }
}

/// A labelled struct, or a variable with a type.
pub(super) struct Holder<'t> {
    pub base: u64,
    pub type_id: TypeId,
    /// If it is a variable.
    symbol: Option<&'t str>,
}

impl<'t> Labels<'t> {
    /// The member or variable that an access touched, if that is certain.
    pub fn field(&self, index: u64, address: u64, size: u64) -> Option<Field> {
        self.bits(index, address, size, u64::MAX)
    }

    /// The same for some bits of the access, which tells bitfields and neighbours apart.
    pub fn bits(&self, index: u64, address: u64, size: u64, mask: u64) -> Option<Field> {
        let member = self.member(index, address, size, mask);
        // `hlist_head.first` says less than the table that it is in.
        let is_plain = |field: &Field| {
            let holder =
                field.object.as_ref().and_then(|it| self.types.table.as_struct(it.type_id));
            holder.is_none_or(|holder| holder.is_wrapper())
        };
        let element =
            self.arrays.accessed(index, address).filter(|_| member.as_ref().is_none_or(is_plain));
        element.and_then(|element| self.element_field(element, size)).or(member)
    }

    /// `net->dev_name_head[37]`, under the name of the array.
    fn element_field(&self, element: &Element, size: u64) -> Option<Field> {
        let (table, pointer) = (&self.types.table, &element.pointer);
        if table.size_of(element.type_id) != Some(size) {
            return None;
        }
        let mut field = Field::plain(String::new(), element.address, size);
        let source = pointer.loaded.and_then(|it| self.member(it.time, it.address, 8, u64::MAX));
        if element.is_trailing {
            let tag = Some(&table.as_struct(pointer.target)?.name).filter(|tag| !tag.is_empty())?;
            let array = layout::open_array(table, pointer.target)?.name;
            (field.name, field.path) = (format!("{tag}.{array}"), format!("{tag}.{array}"));
            let holder = source.as_ref().map_or(&**tag, |source| &source.expression);
            (field.expression, field.origin) = (format!("{holder}->{array}"), Origin::Field);
        } else {
            let Field { name, path, expression, origin, .. } = source?;
            field = Field { name, path, expression, origin, ..field };
        }
        for text in [&mut field.path, &mut field.expression] {
            text.push_str(&format!("[{}]", element.index));
        }
        Some(Field { meaning: Meaning::of_type(element.type_id), ..field })
    }

    fn member(&self, index: u64, address: u64, size: u64, mask: u64) -> Option<Field> {
        let Some(holder) = self.holder(index, address) else { return self.global(address, size) };
        let table = &self.types.table;
        let is_wrapper = table.as_struct(holder.type_id).is_some_and(|found| found.is_wrapper());
        let is_compound = matches!(table.kind_of(holder.type_id), Kind::Struct | Kind::Array);
        if let Some(symbol) = holder.symbol
            && (is_wrapper || !is_compound)
        {
            let mut field = Field::plain(symbol.into(), address, size);
            field.meaning = Meaning::of_type(holder.type_id);
            field.locate(&holder, &bits_of(0, table.size_of(holder.type_id)?), mask);
            return Some(field);
        }
        let is_bpf = self.types.struct_named("bpf_attr") == Some(holder.type_id);
        let part = if is_bpf { self.bpf_part } else { None };
        let query = Query { mask, part, ..Query::whole(address - holder.base, size) };
        let members = Members::at(table, holder.type_id, query)?;
        Some(self.describe(
            index,
            &holder,
            &members,
            Field::plain(String::new(), address, size),
            mask,
        ))
    }

    /// The member or variable at an address that is a whole struct with the tag `holds`.
    pub fn embedded(&self, index: u64, address: u64, holds: &str) -> Option<Field> {
        let size = self.types.size_of(self.types.struct_named(holds)?)?;
        let in_holder = self.holder(index, address).and_then(|holder| {
            let table = &self.types.table;
            let is_wrapper =
                table.as_struct(holder.type_id).is_some_and(|found| found.is_wrapper());
            if is_wrapper {
                return None;
            }
            let members = Members::holding(table, holder.type_id, address - holder.base, holds)?;
            let field = Field::plain(String::new(), address, size);
            Some(self.describe(index, &holder, &members, field, u64::MAX))
        });
        in_holder.or_else(|| self.global(address, size))
    }

    /// Like [`Types::format`](crate::types::Types::format), but a pointer to the window's task is
    /// `current`, and one to a struct inside another is like `&inode->i_rwsem`.
    pub fn format(&self, index: u64, meaning: &Meaning, value: u64) -> String {
        let named = || {
            let target = self.types.pointed_struct(meaning.type_id?)?;
            if self.is_task(&Holder { base: value, type_id: target, symbol: None }) {
                return Some("current".into());
            }
            let tag = &self.types.table.as_struct(target)?.name;
            // Its address tells it from the others of its kind.
            if is_base(tag) {
                return None;
            }
            let field = self.embedded(index, value, tag)?;
            field.meaning.type_id.map(|_| format!("&{}", field.expression))
        };
        named().unwrap_or_else(|| self.types.format(meaning, value))
    }

    /// The outermost struct that an address lay in.
    pub fn object(&self, index: u64, address: u64) -> Option<Object> {
        self.object_of(&self.holder(index, address)?)
    }

    pub(super) fn holder(&self, index: u64, address: u64) -> Option<Holder<'t>> {
        let variable = self.variables.at(address);
        if let Some(variable) = &variable
            && let Some(type_id) = variable.type_id
        {
            let base = address - variable.symbol.offset;
            return Some(Holder { base, type_id, symbol: Some(variable.symbol.name) });
        }
        let site = self.map.at(index, address)?;
        let base = site.extent.start;
        let symbol = variable.map(|it| it.symbol).filter(|symbol| symbol.offset == address - base);
        Some(Holder { base, type_id: site.type_id, symbol: symbol.map(|symbol| symbol.name) })
    }

    fn global(&self, address: u64, size: u64) -> Option<Field> {
        let symbol = self.variables.at(address)?.symbol;
        Some(Field { name: symbol.name.into(), ..Field::plain(symbol.to_string(), address, size) })
    }

    fn object_of(&self, holder: &Holder<'_>) -> Option<Object> {
        let table = &self.types.table;
        let found = table.as_struct(holder.type_id)?;
        let name = match &*found.name {
            "" => holder.symbol.or(table.typedefs(table.as_named(holder.type_id)).next())?,
            tag => tag,
        };
        let type_id = holder.type_id;
        Some(Object { name: name.into(), base: holder.base, size: found.size, type_id })
    }

    /// Completes `field`, which has only the access.
    fn describe(
        &self,
        index: u64,
        holder: &Holder<'_>,
        members: &Members<'_>,
        mut field: Field,
        mask: u64,
    ) -> Field {
        field.object = self.object_of(holder);
        let outermost = field.object.as_ref().map(|object| &*object.name).or(holder.symbol);
        let outermost = outermost.unwrap_or("struct");
        let (tag, member) = members.holder_and_member();
        let mut path = members.path();
        if path.is_empty() {
            path = format!("+{:#x}", field.access - holder.base);
        }
        field.path = format!("{outermost}{path}");
        field.name = match (tag, &*member) {
            (_, "") => field.path.clone(),
            ("", _) => format!("{outermost}.{member}"),
            _ => format!("{tag}.{member}"),
        };
        let through =
            |pointer: &str, path: &str| format!("{pointer}{}", path.replacen('.', "->", 1));
        field.expression = if let Some(pointer) = self.via_current(index, holder) {
            through(&pointer, &path)
        } else if let Some(symbol) = holder.symbol {
            format!("{symbol}{path}")
        } else if let Some((base, path)) = members.base_and_path() {
            through(base, &path)
        } else {
            through(outermost, &path)
        };
        if field.object.is_some() || !member.is_empty() {
            field.origin = Origin::Field;
        }
        if let Some(only) = members.only() {
            // A buffer has no value of its own, so some of its bytes are told by where they lie.
            if only.bits.end - only.bits.start > 64
                && self.types.kind_of(only.type_id) == Kind::Array
            {
                let offset = (field.access - holder.base).saturating_sub(only.bits.start / 8);
                if offset > 0 {
                    field.expression.push_str(&format!("+{offset:#x}"));
                    return field;
                }
            }
            field.meaning = Meaning::of_member(&field.name, only.type_id, &only.bits);
            field.locate(holder, &only.bits, mask);
            // A pointer to a `kernel_cap_t` or its like: the wrapper's name tells which flags it has.
            let table = &self.types.table;
            if table
                .as_struct(holder.type_id)
                .is_some_and(|it| it.is_wrapper() && it.name.is_empty())
            {
                field.meaning.type_id = Some(table.as_named(holder.type_id));
            }
        }
        field
    }

    fn is_task(&self, holder: &Holder<'_>) -> bool {
        self.current.task.as_ref().is_some_and(|task| task.start == holder.base)
            && self.types.struct_named("task_struct") == Some(holder.type_id)
    }

    /// `current`, or `current->cred` if the task had that pointer to the holder.
    fn via_current(&self, index: u64, holder: &Holder<'_>) -> Option<String> {
        if self.is_task(holder) {
            return Some("current".into());
        }
        let (table, task) = (&self.types.table, self.types.struct_named("task_struct")?);
        let offset = self.current.member_for(index, holder.base)?;
        let members = Members::at(table, task, Query::whole(offset, 8))?;
        if self.types.pointed_struct(members.innermost_type()?) != Some(holder.type_id) {
            return None;
        }
        Some(format!("current{}", members.path().replacen('.', "->", 1)))
    }
}
