//! The entries of the kernel's lists and trees, followed from the heads that `links.txt` names.

use crate::types::Types;
use crate::types::member::{Members, Query};
use crate::types::table::TypeId;
use crate::types::word::KERNEL_IMAGE;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// No more entries are remembered.
const MAX_LINKS: usize = 1 << 16;
/// A red-black tree keeps a node's colour in the pointer to its parent.
const COLOUR_BITS: u64 = 3;

/// What the pointers of one list or tree point to.
#[derive(Clone, Copy)]
struct Entry {
    type_id: TypeId,
    /// Of the link in it.
    offset: u64,
    /// How many of the link's first bytes point to other links.
    reach: u64,
    table: Option<Table>,
}

/// A head that points to the buckets of a hash table, and not to an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    /// An array of heads.
    Plain,
    /// An `rhashtable`, or the `bucket_table` that this points to.
    Resizable,
}

#[derive(Clone, Copy)]
struct Link {
    entry: Entry,
    /// The pointer that the list was entered by.
    entered_at: u64,
}

pub struct Links<'t> {
    types: &'t Types,
    /// By a head's name.
    rules: FxHashMap<&'static str, &'static str>,
    /// For an offset of a struct, if that is a head.
    heads: FxHashMap<(TypeId, u64), Option<Entry>>,
    /// By address, those that were reached from a head.
    reached: BTreeMap<u64, Link>,
    /// By address, the hash tables that were.
    tables: BTreeMap<u64, Entry>,
}

impl<'t> Links<'t> {
    pub fn new(types: &'t Types) -> Self {
        let lines = include_str!("links.txt").lines().filter(|line| !line.starts_with('#'));
        let rules = lines.filter_map(|line| line.split_once(' ')).collect();
        Self {
            types,
            rules,
            heads: FxHashMap::default(),
            reached: BTreeMap::new(),
            tables: BTreeMap::new(),
        }
    }

    /// The address and type of the entry that a loaded pointer leads to. `member` is the type and the
    /// offset that it was loaded from, if those are known. `array` is the table that it is an element of.
    pub fn follow(
        &mut self,
        address: u64,
        member: Option<(TypeId, u64)>,
        array: Option<u64>,
        pointer: u64,
    ) -> Option<(u64, TypeId)> {
        let link = match self.reached.range(..=address).next_back() {
            Some((&start, &link)) if address - start < link.entry.reach => link,
            _ => {
                Link { entry: self.entered(address, member, array, pointer)?, entered_at: address }
            }
        };
        let pointer = if link.entry.reach > 16 { pointer & !COLOUR_BITS } else { pointer };
        // Some lists end in an odd number.
        if !pointer.is_multiple_of(8) {
            return None;
        }
        // A circular list comes back to its head, which was entered by `next` or by `prev`.
        if pointer == link.entered_at || pointer == link.entered_at.wrapping_sub(8) {
            return None;
        }
        if link.entry.reach > 0 && self.reached.len() < MAX_LINKS {
            self.reached.insert(pointer, link);
        }
        Some((pointer.wrapping_sub(link.entry.offset), link.entry.type_id))
    }

    /// The struct that lookups in a container return.
    pub fn looked_up_in(&self, container: &str) -> Option<TypeId> {
        self.types.struct_named(self.rules.get(&*format!("{container}()"))?)
    }

    /// The memory is put to a new use.
    pub fn forget(&mut self, extent: Range<u64>) {
        self.reached.extract_if(extent.clone(), |_, _| true).for_each(drop);
        self.tables.extract_if(extent, |_, _| true).for_each(drop);
    }

    /// What a head or a bucket leads to. A pointer to the buckets is only remembered.
    fn entered(
        &mut self,
        address: u64,
        member: Option<(TypeId, u64)>,
        array: Option<u64>,
        pointer: u64,
    ) -> Option<Entry> {
        if let Some(&entry) = array.and_then(|array| self.tables.get(&array)) {
            return Some(entry);
        }
        // The first member of an `rhashtable` points to its buckets.
        let outer = self.tables.get(&address).filter(|it| it.table == Some(Table::Resizable));
        let entry = outer.copied().or_else(|| self.head_at(address, member))?;
        if entry.table.is_some() && self.tables.len() < MAX_LINKS {
            self.tables.insert(pointer, entry);
        }
        entry.table.is_none().then_some(entry)
    }

    fn head_at(&mut self, address: u64, member: Option<(TypeId, u64)>) -> Option<Entry> {
        if address >= KERNEL_IMAGE
            && let Some(symbol) = self.types.symbol(address)
            && let Some(entry) = self.entry_of(symbol.name)
            // Statics of other files may have the same name.
            && self.types.address_of(symbol.name).is_some()
        {
            return Some(entry);
        }
        let (holder, offset) = member?;
        if let Some(&known) = self.heads.get(&(holder, offset)) {
            return known;
        }
        let table = &self.types.table;
        let members = Members::holding(table, holder, offset, "rhashtable")
            .or_else(|| Members::at(table, holder, Query::whole(offset, 8)));
        let entry = members.and_then(|members| {
            let (tag, member) = members.holder_and_member();
            // A struct that has only the head goes by the name that its holder gave it.
            let in_wrapper = || {
                let wrapper =
                    table.as_struct(members.only()?.type_id).filter(|it| it.is_wrapper())?;
                self.entry_of(&format!("{}.{}", wrapper.name, wrapper.members[0].name))
            };
            self.entry_of(&format!("{tag}.{member}")).or_else(in_wrapper)
        });
        self.heads.insert((holder, offset), entry);
        entry
    }

    fn entry_of(&self, head: &str) -> Option<Entry> {
        let (types, buckets) = (self.types, self.rules.get(&*format!("{head}[]")));
        let target = *buckets.or(self.rules.get(head))?;
        let Some((tag, path)) = target.split_once('.') else {
            return Some(Entry {
                type_id: types.struct_named(target)?,
                offset: 0,
                reach: 0,
                table: None,
            });
        };
        let link = types.member(tag, path)?;
        let plain = buckets.map(|_| Table::Plain);
        let (reach, table) = match &*types.table.as_struct(link.type_id)?.name {
            "hlist_node" | "hlist_nulls_node" => (8, plain),
            "list_head" | "rb_node" => (link.size, plain),
            "rhash_head" => (8, Some(Table::Resizable)),
            _ => return None,
        };
        Some(Entry { type_id: types.struct_named(tag)?, offset: link.offset, reach, table })
    }
}
