//! C types as plain data, whether they were read from BTF or from DWARF.

use indexmap::IndexMap;
use indexmap::map::Entry;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// No real type nests deeper. Damaged ones may refer to themselves.
pub(crate) const MAX_DEPTH: usize = 40;

/// A kernel has over half a million, so they share the text that they were read from.
pub(crate) type Name = arcstr::Substr;

/// It keeps each hash, so it grows without reading the names again.
pub(crate) type ByName<Value> = IndexMap<Name, Value, FxBuildHasher>;

/// One of the kernel's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(crate) u32);

impl TypeId {
    pub(crate) const VOID: Self = Self(0);
}

/// What a type is, past typedefs and qualifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Void,
    Bool,
    Signed,
    Unsigned,
    Enum,
    Pointer,
    /// Or a union.
    Struct,
    Array,
    Other,
}

pub(crate) enum Type {
    Void,
    /// An integer, a bool or a float.
    Scalar {
        name: Name,
        size: u64,
        kind: Kind,
    },
    Pointer(TypeId),
    Array {
        element: TypeId,
        length: u64,
    },
    Struct(Struct),
    /// A struct that is declared and not defined.
    Forward(Name),
    Enum(Enum),
    Typedef {
        name: Name,
        of: TypeId,
    },
    Const(TypeId),
    /// With `volatile` or a tag, which change nothing here.
    Qualified(TypeId),
    Prototype(Prototype),
    /// Takes an id without being a type.
    Other,
}

pub(crate) struct Struct {
    /// Empty if it has no tag.
    pub name: Name,
    pub size: u64,
    pub is_union: bool,
    pub members: Vec<Member>,
}

pub(crate) struct Member {
    /// Empty for an anonymous struct or union.
    pub name: Name,
    pub type_id: TypeId,
    pub bit_offset: u64,
    /// Of a bitfield.
    pub bits: Option<u64>,
}

pub(crate) struct Enum {
    pub name: Name,
    pub size: u64,
    pub enumerators: Vec<(Name, i64)>,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Prototype {
    pub result: TypeId,
    pub parameters: Vec<(Name, TypeId)>,
    pub is_variadic: bool,
}

/// Types by name. A name that has two meanings has none.
#[derive(Default)]
pub(crate) struct Index(ByName<Option<TypeId>>);

impl Index {
    pub fn get(&self, name: &str) -> Option<TypeId> {
        *self.0.get(name)?
    }

    /// `is_same` is asked about the type that has the name already.
    pub fn add(&mut self, name: Name, id: TypeId, is_same: impl FnOnce(TypeId) -> bool) {
        match self.0.entry(name) {
            Entry::Vacant(entry) => drop(entry.insert(Some(id))),
            Entry::Occupied(mut entry) if !entry.get().is_some_and(is_same) => {
                entry.insert(None);
            }
            Entry::Occupied(_) => {}
        }
    }
}

/// The functions and variables of the core kernel or of one module.
#[derive(Default)]
pub(crate) struct Declarations {
    /// Each with its prototype.
    pub functions: Index,
    pub variables: Index,
}

pub(crate) struct Table {
    types: Vec<Type>,
    structs: Index,
    /// The enum that has each enumerator.
    enums: Index,
    /// The first typedef of each type that has one.
    first_typedefs: FxHashMap<TypeId, TypeId>,
    of_core_kernel: Option<Declarations>,
    by_module: FxHashMap<String, Declarations>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            types: vec![Type::Void],
            structs: Index::default(),
            enums: Index::default(),
            first_typedefs: FxHashMap::default(),
            of_core_kernel: None,
            by_module: FxHashMap::default(),
        }
    }
}

impl Table {
    /// The id that the next type gets.
    pub fn next_id(&self) -> TypeId {
        TypeId(self.types.len() as u32)
    }

    pub fn is_empty(&self) -> bool {
        self.types.len() == 1
    }

    pub fn add(&mut self, new: Type) -> TypeId {
        let id = self.next_id();
        self.types.push(Type::Other);
        self.replace(id, new);
        id
    }

    /// Fills in a type whose id was needed before its parts were known.
    pub fn replace(&mut self, id: TypeId, new: Type) {
        let types = &self.types;
        match &new {
            Type::Struct(new) if !new.name.is_empty() => {
                let is_same = |known: TypeId| matches!(&types[known.0 as usize], Type::Struct(known) if known.is_like(new));
                self.structs.add(new.name.clone(), id, is_same);
            }
            Type::Typedef { of, .. } => {
                self.first_typedefs.entry(*of).or_insert(id);
            }
            Type::Enum(new) => {
                for (position, enumerator) in new.enumerators.iter().enumerate() {
                    let is_same = |known: TypeId| {
                        matches!(&types[known.0 as usize], Type::Enum(known)
                            if known.enumerators.get(position) == Some(enumerator))
                    };
                    self.enums.add(enumerator.0.clone(), id, is_same);
                }
            }
            _ => {}
        }
        self.types[id.0 as usize] = new;
    }

    pub fn declare(&mut self, module: Option<&str>, declarations: Declarations) {
        match module {
            Some(module) => drop(self.by_module.insert(module.into(), declarations)),
            None => self.of_core_kernel = Some(declarations),
        }
    }

    pub fn declarations(&self, module: Option<&str>) -> Option<&Declarations> {
        module.map_or(self.of_core_kernel.as_ref(), |module| self.by_module.get(module))
    }

    pub fn get(&self, id: TypeId) -> &Type {
        self.types.get(id.0 as usize).unwrap_or(&Type::Other)
    }

    pub fn struct_named(&self, name: &str) -> Option<TypeId> {
        self.structs.get(name)
    }

    pub fn enum_with(&self, enumerator: &str) -> Option<&Enum> {
        match self.get(self.enums.get(enumerator)?) {
            Type::Enum(found) => Some(found),
            _ => None,
        }
    }

    /// A type, then what it stands for, and so on.
    fn aliases(&self, id: TypeId) -> impl Iterator<Item = TypeId> {
        let next = |&id: &TypeId| match self.get(id) {
            Type::Typedef { of, .. } | Type::Const(of) | Type::Qualified(of) => Some(*of),
            Type::Forward(name) => self.struct_named(name),
            _ => None,
        };
        std::iter::successors(Some(id), next).take(MAX_DEPTH)
    }

    /// The names that a type goes by, the outermost first.
    pub fn typedefs(&self, id: TypeId) -> impl Iterator<Item = &str> {
        self.aliases(id).filter_map(|id| match self.get(id) {
            Type::Typedef { name, .. } => Some(&**name),
            _ => None,
        })
    }

    /// The typedef that a struct without a tag goes by, or else the type itself.
    pub fn as_named(&self, id: TypeId) -> TypeId {
        match self.get(id) {
            Type::Struct(found) if found.name.is_empty() => {
                self.first_typedefs.get(&id).copied().unwrap_or(id)
            }
            _ => id,
        }
    }

    pub fn is_const(&self, id: TypeId) -> bool {
        self.aliases(id).any(|id| matches!(self.get(id), Type::Const(_)))
    }

    /// Past typedefs and qualifiers.
    pub fn resolved(&self, id: TypeId) -> &Type {
        self.get(self.aliases(id).last().unwrap_or(id))
    }

    pub fn as_struct(&self, id: TypeId) -> Option<&Struct> {
        match self.resolved(id) {
            Type::Struct(found) => Some(found),
            _ => None,
        }
    }

    /// One id for a struct, however many modules repeat its definition.
    pub fn struct_id(&self, id: TypeId) -> Option<TypeId> {
        let found = self.as_struct(id)?;
        self.struct_named(&found.name).or(self.aliases(id).last())
    }

    pub fn pointee(&self, id: TypeId) -> Option<TypeId> {
        match self.resolved(id) {
            Type::Pointer(target) => Some(*target),
            _ => None,
        }
    }

    pub fn kind_of(&self, id: TypeId) -> Kind {
        match self.resolved(id) {
            Type::Void => Kind::Void,
            Type::Scalar { kind, .. } => *kind,
            Type::Pointer(_) => Kind::Pointer,
            Type::Array { .. } => Kind::Array,
            Type::Struct(_) => Kind::Struct,
            Type::Enum(_) => Kind::Enum,
            _ => Kind::Other,
        }
    }

    pub fn size_of(&self, mut id: TypeId) -> Option<u64> {
        let mut count = 1u64;
        for _ in 0..MAX_DEPTH {
            let size = match self.resolved(id) {
                Type::Scalar { size, .. }
                | Type::Struct(Struct { size, .. })
                | Type::Enum(Enum { size, .. }) => *size,
                Type::Pointer(_) => 8,
                Type::Array { element, length } => {
                    (id, count) = (*element, count.checked_mul(*length)?);
                    continue;
                }
                _ => return None,
            };
            return count.checked_mul(size).filter(|&size| size <= u32::MAX.into());
        }
        None
    }

    /// As C spells it.
    pub fn spell(&self, id: TypeId) -> String {
        self.spell_within(id, MAX_DEPTH)
    }

    fn spell_within(&self, id: TypeId, depth: usize) -> String {
        let inner = |id| if depth > 0 { self.spell_within(id, depth - 1) } else { "?".into() };
        let tagged = |keyword: &str, name: &str| match name {
            "" => format!("{keyword} {{..}}"),
            name => format!("{keyword} {name}"),
        };
        match self.get(id) {
            Type::Void => "void".into(),
            Type::Scalar { name, .. } | Type::Typedef { name, .. } => name.to_string(),
            Type::Pointer(target) if self.pointee(*target).is_some() => inner(*target) + "*",
            Type::Pointer(target) => inner(*target) + " *",
            Type::Array { element, length } => format!("{}[{length}]", inner(*element)),
            Type::Struct(found) if found.is_union => tagged("union", &found.name),
            Type::Struct(Struct { name, .. }) | Type::Forward(name) => tagged("struct", name),
            Type::Enum(found) => tagged("enum", &found.name),
            Type::Const(of) if self.pointee(*of).is_none() => format!("const {}", inner(*of)),
            Type::Const(of) | Type::Qualified(of) => inner(*of),
            Type::Prototype(_) => "function".into(),
            Type::Other => "?".into(),
        }
    }
}

impl Struct {
    /// Whether two definitions lay out the same members.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_alike =
            |(a, b): (&Member, &Member)| a.name == b.name && a.bit_offset == b.bit_offset;
        (self.size, self.members.len()) == (other.size, other.members.len())
            && self.members.iter().zip(&other.members).all(is_alike)
    }

    /// Whether it only gives one word a type of its own, like `atomic_t` and `kuid_t`.
    pub fn is_wrapper(&self) -> bool {
        self.members.len() == 1 && self.size <= 8
    }
}
