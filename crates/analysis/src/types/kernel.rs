//! One kernel's types together with its symbols.

use super::flags::Flags;
use super::layout::{self, Placed};
use super::signature::Signature;
use super::symbols::{Symbol, SymbolAt, Symbols};
use super::table::{Kind, Table, Type, TypeId};
use crate::values::Memory;
use std::sync::OnceLock;

/// The kernel's types and data symbols.
pub struct Types {
    pub(crate) table: Table,
    pub(super) flags: Flags,
    pub(super) warnings: Vec<String>,
    symbols: Symbols,
    /// By symbol.
    signatures: Vec<OnceLock<Option<Box<Signature>>>>,
}

impl Types {
    pub(super) fn new(table: Table, symbols: Symbols, release: Option<&str>) -> Self {
        let signatures = (0..symbols.len()).map(|_| OnceLock::new()).collect();
        Self {
            flags: Flags::new(&table, release),
            table,
            warnings: Vec::new(),
            symbols,
            signatures,
        }
    }

    /// Why types are missing.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A struct or union by its tag; `None` if there is none, or if several differ.
    pub fn struct_named(&self, name: &str) -> Option<TypeId> {
        self.table.struct_named(name)
    }

    /// As in `member("io_kiocb", "cqe.res")`. It looks into anonymous structs and unions.
    pub fn member(&self, holder: &str, path: &str) -> Option<Placed> {
        layout::member(&self.table, self.struct_named(holder)?, path)
    }

    /// The value of a member of the struct at `base`, if memory has it.
    pub fn read_member(&self, base: u64, holder: &str, path: &str, memory: &Memory) -> Option<u64> {
        let Placed { offset, size, .. } = self.member(holder, path).filter(|it| it.size <= 8)?;
        memory.number(base.wrapping_add(offset), size as usize)
    }

    pub fn size_of(&self, id: TypeId) -> Option<u64> {
        self.table.size_of(id)
    }

    pub fn kind_of(&self, id: TypeId) -> Kind {
        self.table.kind_of(id)
    }

    /// As C spells it: `struct file *`, `fmode_t`.
    pub fn spell(&self, id: TypeId) -> String {
        self.table.spell(id)
    }

    /// The struct that a pointer's type points to.
    pub fn pointed_struct(&self, pointer: TypeId) -> Option<TypeId> {
        self.table.struct_id(self.table.pointee(pointer)?)
    }

    /// The value of an enumerator, such as `TCP_LISTEN`.
    pub fn enumerator(&self, name: &str) -> Option<i64> {
        let mut all = self.table.enum_with(name)?.enumerators.iter();
        all.find(|enumerator| *enumerator.0 == *name).map(|enumerator| enumerator.1)
    }

    /// The symbol, of code or of data, that an address lies in.
    pub fn symbol(&self, address: u64) -> Option<SymbolAt<'_>> {
        self.symbols.at(address)
    }

    /// Of the only symbol with this name.
    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        self.symbols.address_of(symbol)
    }

    /// Of the function that starts at an address. A compiler's clones, such as `.isra.0`, have none,
    /// since their parameters differ from the source's.
    pub fn signature(&self, address: u64) -> Option<&Signature> {
        let indices = self.symbols.find(address);
        let aliases = self.symbols.get(indices.clone());
        if aliases.first()?.address != address {
            return None;
        }
        self.signatures[indices.start]
            .get_or_init(|| self.signature_of(aliases).map(Box::new))
            .as_deref()
    }

    /// The compiler merges functions that have the same code, whatever their types.
    fn signature_of(&self, aliases: &[Symbol]) -> Option<Signature> {
        let mut declared = self.unique(aliases).filter_map(|symbol| {
            let functions = &self.table.declarations(symbol.module.as_deref())?.functions;
            match self.table.get(functions.get(&symbol.name)?) {
                Type::Prototype(prototype) => Some((&symbol.name, prototype)),
                _ => None,
            }
        });
        let (name, prototype) = declared.next()?;
        // A function in assembly is declared like one that takes and returns nothing.
        let is_blank = prototype.parameters.is_empty() && prototype.result == TypeId::VOID;
        if is_blank || declared.any(|(_, other)| other != prototype) {
            return None;
        }
        Signature::new(&self.table, name, prototype)
    }

    /// The variable with a type that an address lies in.
    pub(super) fn variable(&self, address: u64) -> Option<(SymbolAt<'_>, TypeId)> {
        let typed =
            self.unique(self.symbols.get(self.symbols.find(address))).filter_map(|symbol| {
                let variables = &self.table.declarations(symbol.module.as_deref())?.variables;
                let (type_id, offset) = (variables.get(&symbol.name)?, address - symbol.address);
                (offset < self.size_of(type_id)?)
                    .then_some((SymbolAt { name: &symbol.name, offset }, type_id))
            });
        typed.min_by_key(|(symbol, _)| symbol.name.len())
    }

    /// Of static functions or variables with one name, the types may describe just one.
    fn unique<'a>(&self, symbols: &'a [Symbol]) -> impl Iterator<Item = &'a Symbol> {
        symbols.iter().filter(|symbol| self.address_of(&symbol.name).is_some())
    }
}
