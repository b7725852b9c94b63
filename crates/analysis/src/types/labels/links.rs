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
}

impl<'t> Links<'t> {
    pub fn new(types: &'t Types) -> Self {
        let lines = include_str!("links.txt").lines().filter(|line| !line.starts_with('#'));
        let rules = lines.filter_map(|line| line.split_once(' ')).collect();
        Self { types, rules, heads: FxHashMap::default(), reached: BTreeMap::new() }
    }

    /// The address and type of the entry that a loaded pointer leads to. `member` is the type and the
    /// offset that it was loaded from, if those are known.
    pub fn follow(
        &mut self,
        address: u64,
        member: Option<(TypeId, u64)>,
        pointer: u64,
    ) -> Option<(u64, TypeId)> {
        let link = match self.reached.range(..=address).next_back() {
            Some((&start, &link)) if address - start < link.entry.reach => link,
            _ => Link { entry: self.head_at(address, member)?, entered_at: address },
        };
        let pointer = if link.entry.reach > 16 { pointer & !COLOUR_BITS } else { pointer };
        // A circular list comes back to its head, which was entered by `next` or by `prev`.
        if pointer == link.entered_at || pointer == link.entered_at.wrapping_sub(8) {
            return None;
        }
        if link.entry.reach > 0 && self.reached.len() < MAX_LINKS {
            self.reached.insert(pointer, link);
        }
        Some((pointer.wrapping_sub(link.entry.offset), link.entry.type_id))
    }

    /// The memory is put to a new use.
    pub fn forget(&mut self, extent: Range<u64>) {
        self.reached.extract_if(extent, |_, _| true).for_each(drop);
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
        let members = Members::at(&self.types.table, holder, Query::whole(offset, 8));
        let entry = members.and_then(|members| {
            let (tag, member) = members.holder_and_member();
            self.entry_of(&format!("{tag}.{member}"))
        });
        self.heads.insert((holder, offset), entry);
        entry
    }

    fn entry_of(&self, head: &str) -> Option<Entry> {
        let (types, target) = (self.types, *self.rules.get(head)?);
        let Some((tag, path)) = target.split_once('.') else {
            return Some(Entry { type_id: types.struct_named(target)?, offset: 0, reach: 0 });
        };
        let link = types.member(tag, path)?;
        let reach = match &*types.table.as_struct(link.type_id)?.name {
            "hlist_node" => 8,
            "list_head" | "rb_node" => link.size,
            _ => return None,
        };
        Some(Entry { type_id: types.struct_named(tag)?, offset: link.offset, reach })
    }
}
