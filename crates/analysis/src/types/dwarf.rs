//! Reads types from DWARF.
//!
//! Each compilation unit repeats the types of its headers. Only the first copy is read.

use super::table::{
    Declarations, Enum, Kind, Member, Name, Prototype, Struct, Table, Type, TypeId,
};
use crate::source::Reader;
use gimli::{self as dw, AttributeValue, DwAt, DwTag, Dwarf, Result, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

type Entry = gimli::DebuggingInformationEntry<Reader>;

/// What tells one definition from another, in any unit.
#[derive(PartialEq, Eq, Hash)]
struct Definition {
    tag: DwTag,
    name: Reader,
    size: Option<u64>,
    line: Option<u64>,
}

/// The definitions that were read, from the kernel and from its modules.
#[derive(Default)]
pub(super) struct Definitions(FxHashMap<Definition, TypeId>);

/// Adds a file's types to the table, and returns its functions and variables.
pub(super) fn read(
    table: &mut Table,
    definitions: &mut Definitions,
    dwarf: &Dwarf<Reader>,
) -> Result<Declarations> {
    let (mut declarations, mut headers) = (Declarations::default(), dwarf.units());
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let unit = unit.unit_ref(dwarf);
        let (ids, unread) = Default::default();
        let mut reader = UnitReader { unit, table, definitions, ids, unread };
        let mut entries = unit.entries_tree(None)?;
        let root = entries.root()?;
        // Rust's bindings repeat the kernel's structs with other members, which would make each name ambiguous.
        if root.entry().attr_value(dw::DW_AT_language)
            == Some(AttributeValue::Language(dw::DW_LANG_Rust))
        {
            continue;
        }
        let mut children = root.children();
        while let Some(child) = children.next()? {
            reader.declare(child.entry(), &mut declarations)?;
        }
        // Types refer to one another in chains that are too long for recursion.
        while let Some((entry, id)) = reader.unread.pop() {
            let read = reader.read_type(&entry)?;
            reader.table.replace(id, read);
        }
    }
    Ok(declarations)
}

struct UnitReader<'a> {
    unit: UnitRef<'a, Reader>,
    table: &'a mut Table,
    definitions: &'a mut Definitions,
    ids: FxHashMap<UnitOffset, TypeId>,
    /// Entries that have an id and no type yet.
    unread: Vec<(Entry, TypeId)>,
}

fn number(entry: &Entry, attribute: DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}

impl UnitReader<'_> {
    fn declare(&mut self, entry: &Entry, declarations: &mut Declarations) -> Result<()> {
        match entry.tag() {
            dw::DW_TAG_structure_type | dw::DW_TAG_union_type | dw::DW_TAG_enumeration_type
                if !entry.has_attr(dw::DW_AT_declaration) && self.definition(entry)?.is_some() =>
            {
                self.id_of(entry)?;
            }
            dw::DW_TAG_subprogram
                if entry.has_attr(dw::DW_AT_low_pc) || entry.has_attr(dw::DW_AT_ranges) =>
            {
                let origin = self.referred(entry, dw::DW_AT_abstract_origin)?;
                let function = origin.as_ref().unwrap_or(entry);
                let id = self.id_of(function)?;
                declarations.functions.add(self.name(function)?, id, |known| known == id);
            }
            dw::DW_TAG_variable if entry.has_attr(dw::DW_AT_location) => {
                let declaration = self.referred(entry, dw::DW_AT_specification)?;
                let named = declaration.as_ref().unwrap_or(entry);
                // Only the definition of an array may have its length.
                let id =
                    self.type_of(if entry.has_attr(dw::DW_AT_type) { entry } else { named })?;
                declarations.variables.add(self.name(named)?, id, |known| known == id);
            }
            _ => {}
        }
        Ok(())
    }

    fn referred(&self, entry: &Entry, attribute: DwAt) -> Result<Option<Entry>> {
        match entry.attr_value(attribute) {
            Some(AttributeValue::UnitRef(offset)) => self.unit.entry(offset).map(Some),
            _ => Ok(None),
        }
    }

    fn raw_name(&self, entry: &Entry) -> Result<Option<Reader>> {
        entry.attr_value(dw::DW_AT_name).map(|name| self.unit.attr_string(name)).transpose()
    }

    fn name(&self, entry: &Entry) -> Result<Name> {
        Ok(self.raw_name(entry)?.unwrap_or_default().to_string_lossy().into())
    }

    /// `None` for what can't be recognised in another unit.
    fn definition(&self, entry: &Entry) -> Result<Option<Definition>> {
        let (tag, mut name) = (entry.tag(), self.raw_name(entry)?);
        if tag == dw::DW_TAG_enumeration_type && name.is_none() {
            let mut entries = self.unit.entries_tree(Some(entry.offset()))?;
            let mut enumerators = entries.root()?.children();
            name = enumerators.next()?.map_or(Ok(None), |first| self.raw_name(first.entry()))?;
        }
        let (size, line) = (number(entry, dw::DW_AT_byte_size), number(entry, dw::DW_AT_decl_line));
        Ok(match name {
            Some(name) if tag != dw::DW_TAG_subprogram => {
                Some(Definition { tag, name, size, line })
            }
            _ => None,
        })
    }

    fn id_of(&mut self, entry: &Entry) -> Result<TypeId> {
        if let Some(&id) = self.ids.get(&entry.offset()) {
            return Ok(id);
        }
        let definition = self.definition(entry)?;
        if let Some(&id) = definition.as_ref().and_then(|it| self.definitions.0.get(it)) {
            return Ok(id);
        }
        let id = self.table.add(Type::Other);
        self.ids.insert(entry.offset(), id);
        self.definitions.0.extend(definition.map(|definition| (definition, id)));
        self.unread.push((entry.clone(), id));
        Ok(id)
    }

    /// The type that an entry has, points to or returns.
    fn type_of(&mut self, entry: &Entry) -> Result<TypeId> {
        match self.referred(entry, dw::DW_AT_type)? {
            Some(referred) => self.id_of(&referred),
            // It lies in another unit, as after link-time optimisation.
            None if entry.has_attr(dw::DW_AT_type) => Ok(self.table.add(Type::Other)),
            None => Ok(TypeId::VOID),
        }
    }

    fn children(&self, entry: &Entry, tags: &[DwTag]) -> Result<Vec<Entry>> {
        let mut entries = self.unit.entries_tree(Some(entry.offset()))?;
        let (mut children, mut found) = (entries.root()?.children(), Vec::new());
        while let Some(child) = children.next()? {
            if tags.contains(&child.entry().tag()) {
                found.push(child.entry().clone());
            }
        }
        Ok(found)
    }

    fn read_type(&mut self, entry: &Entry) -> Result<Type> {
        let (name, tag) = (self.name(entry)?, entry.tag());
        let size = number(entry, dw::DW_AT_byte_size).unwrap_or(0);
        Ok(match tag {
            dw::DW_TAG_base_type => Type::Scalar { name, size, kind: scalar_kind(entry) },
            dw::DW_TAG_pointer_type => Type::Pointer(self.type_of(entry)?),
            dw::DW_TAG_typedef => Type::Typedef { name, of: self.type_of(entry)? },
            dw::DW_TAG_const_type => Type::Const(self.type_of(entry)?),
            dw::DW_TAG_volatile_type | dw::DW_TAG_restrict_type | dw::DW_TAG_atomic_type => {
                Type::Qualified(self.type_of(entry)?)
            }
            dw::DW_TAG_array_type => self.read_array(entry)?,
            dw::DW_TAG_structure_type | dw::DW_TAG_union_type
                if entry.has_attr(dw::DW_AT_declaration) =>
            {
                Type::Forward(name)
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_union_type => {
                let members = self.children(entry, &[dw::DW_TAG_member])?;
                let members =
                    members.iter().map(|it| self.read_member(it)).collect::<Result<_>>()?;
                Type::Struct(Struct { name, size, is_union: tag == dw::DW_TAG_union_type, members })
            }
            dw::DW_TAG_enumeration_type => {
                Type::Enum(Enum { name, size, enumerators: self.read_enumerators(entry)? })
            }
            dw::DW_TAG_subprogram | dw::DW_TAG_subroutine_type => {
                Type::Prototype(self.read_prototype(entry)?)
            }
            _ => Type::Other,
        })
    }

    fn read_array(&mut self, entry: &Entry) -> Result<Type> {
        let length_of = |range: &Entry| {
            let last = number(range, dw::DW_AT_upper_bound);
            number(range, dw::DW_AT_count).or(last.map(|last| last.wrapping_add(1))).unwrap_or(0)
        };
        let ranges = self.children(entry, &[dw::DW_TAG_subrange_type])?;
        let Some((outermost, inner)) = ranges.split_first() else { return Ok(Type::Other) };
        let mut element = self.type_of(entry)?;
        for range in inner.iter().rev() {
            element = self.table.add(Type::Array { element, length: length_of(range) });
        }
        Ok(Type::Array { element, length: length_of(outermost) })
    }

    fn read_member(&mut self, entry: &Entry) -> Result<Member> {
        // Like BTF's, all fit 32 bits, so that no sum of them overflows.
        let small = |attribute| number(entry, attribute).map(|it| it.min(u32::MAX.into()));
        let bits = small(dw::DW_AT_bit_size);
        let mut bit_offset = small(dw::DW_AT_data_member_location).unwrap_or(0) * 8
            + small(dw::DW_AT_data_bit_offset).unwrap_or(0);
        // Before version 5, bits are counted from the top of their word.
        if let Some(above) = entry.attr(dw::DW_AT_bit_offset) {
            let above = above.udata_value().or(above.sdata_value().map(i64::cast_unsigned));
            let end = bit_offset + small(dw::DW_AT_byte_size).unwrap_or(0) * 8;
            let start = end.wrapping_sub(above.unwrap_or(0)).wrapping_sub(bits.unwrap_or(0));
            bit_offset = start.min(u32::MAX.into());
        }
        Ok(Member { name: self.name(entry)?, type_id: self.type_of(entry)?, bit_offset, bits })
    }

    fn read_enumerators(&self, entry: &Entry) -> Result<Vec<(Name, i64)>> {
        let enumerator = |entry: &Entry| {
            let value = match entry.attr_value(dw::DW_AT_const_value) {
                Some(AttributeValue::Sdata(value)) => value,
                _ => number(entry, dw::DW_AT_const_value).unwrap_or(0) as i64,
            };
            Ok((self.name(entry)?, value))
        };
        self.children(entry, &[dw::DW_TAG_enumerator])?.iter().map(enumerator).collect()
    }

    fn read_prototype(&mut self, entry: &Entry) -> Result<Prototype> {
        let result = self.type_of(entry)?;
        let mut found = Prototype { result, parameters: Vec::new(), is_variadic: false };
        let tags = [dw::DW_TAG_formal_parameter, dw::DW_TAG_unspecified_parameters];
        for child in self.children(entry, &tags)? {
            if child.tag() == dw::DW_TAG_formal_parameter {
                found.parameters.push((self.name(&child)?, self.type_of(&child)?));
            } else {
                found.is_variadic = true;
            }
        }
        Ok(found)
    }
}

fn scalar_kind(entry: &Entry) -> Kind {
    match entry.attr_value(dw::DW_AT_encoding) {
        Some(AttributeValue::Encoding(encoding)) => match encoding {
            dw::DW_ATE_boolean => Kind::Bool,
            dw::DW_ATE_signed | dw::DW_ATE_signed_char => Kind::Signed,
            dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char => Kind::Unsigned,
            _ => Kind::Other,
        },
        _ => Kind::Other,
    }
}
