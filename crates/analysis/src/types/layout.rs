//! Which members of a struct lie at an offset.

use super::table::{MAX_DEPTH, Table, Type, TypeId};
use std::ops::Range;

/// How many members one question may look at. Nested unions could make that exponential.
const MAX_VISITS: usize = 20_000;
/// A struct that ends in an array of this size is allocated with only the elements that are needed,
/// as `cpumask` and `kmem_cache` are.
const OVERSIZED_ARRAY: u64 = 1024;

/// Where a member lies in its struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub offset: u64,
    pub size: u64,
    pub type_id: TypeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Selector<'t> {
    Member(&'t str),
    /// A struct or union without a name.
    Anonymous,
    Element(u64),
}

/// One level of the way from a struct down to a number in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Level<'t> {
    pub selector: Selector<'t>,
    pub type_id: TypeId,
    /// From the start of the outermost struct.
    pub bits: Range<u64>,
    pub is_in_union: bool,
}

pub(super) type Route<'t> = Vec<Level<'t>>;

/// How one struct could lie inside another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// It is declared there.
    Member,
    /// In a union or a buffer, which is there to be cast.
    Overlay,
    Conflict,
}

pub(super) fn bits_of(offset: u64, size: u64) -> Range<u64> {
    offset.saturating_mul(8)..offset.saturating_add(size).saturating_mul(8)
}

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The routes to all the numbers that have some of these bits. An array counts as one number if
/// several of its elements do.
pub(super) fn routes(table: &Table, root: TypeId, bits: Range<u64>) -> Vec<Route<'_>> {
    let mut search = Search {
        table,
        bits,
        route: Vec::new(),
        found: Vec::new(),
        visits: 0,
        may_be_in_open_array: false,
    };
    search.descend(root, 0);
    if search.visits > MAX_VISITS || search.may_be_in_open_array {
        Vec::new()
    } else {
        search.found
    }
}

/// The array without a length that ends a struct.
#[derive(Clone, Copy)]
pub(super) struct OpenArray<'t> {
    pub name: &'t str,
    pub offset: u64,
    /// Of its elements.
    pub type_id: TypeId,
}

pub(super) fn open_array(table: &Table, id: TypeId) -> Option<OpenArray<'_>> {
    // `DECLARE_FLEX_ARRAY` wraps one in a struct of no size, as another view of a whole union.
    let last = table.as_struct(id).filter(|found| found.size != 0)?.members.last()?;
    let &Type::Array { element, length: 0 } = table.resolved(last.type_id) else { return None };
    Some(OpenArray { name: &last.name, offset: last.bit_offset / 8, type_id: element })
}

struct Search<'t> {
    table: &'t Table,
    bits: Range<u64>,
    route: Route<'t>,
    found: Vec<Route<'t>>,
    visits: usize,
    /// A shorter member of a union ends in an array without a length, which may reach the bits.
    may_be_in_open_array: bool,
}

impl<'t> Search<'t> {
    fn descend(&mut self, id: TypeId, start: u64) {
        let bit_size = |id| self.table.size_of(id).unwrap_or(0) * 8;
        match self.table.resolved(id) {
            Type::Struct(holder) => {
                for member in &holder.members {
                    let first = start + member.bit_offset;
                    self.visits += 1;
                    if self.visits > MAX_VISITS {
                        return;
                    } else if first >= self.bits.end {
                        continue;
                    }
                    let size = member.bits.unwrap_or_else(|| bit_size(member.type_id));
                    if holder.is_union && first + size <= self.bits.start {
                        self.may_be_in_open_array |=
                            open_array(self.table, member.type_id).is_some();
                    }
                    self.enter(Level {
                        selector: match &*member.name {
                            "" => Selector::Anonymous,
                            name => Selector::Member(name),
                        },
                        type_id: member.type_id,
                        bits: first..first + size,
                        is_in_union: holder.is_union,
                    });
                }
            }
            &Type::Array { element, .. } => {
                let size = bit_size(element).max(1);
                let index = self.bits.start.saturating_sub(start) / size;
                let bits = start + index * size..start + (index + 1) * size;
                if self.bits.end > bits.end {
                    return self.found.push(self.route.clone());
                }
                let selector = Selector::Element(index);
                self.enter(Level { selector, type_id: element, bits, is_in_union: false });
            }
            _ => self.found.push(self.route.clone()),
        }
    }

    fn enter(&mut self, level: Level<'t>) {
        if overlap(&level.bits, &self.bits) && self.route.len() < MAX_DEPTH {
            let (id, start) = (level.type_id, level.bits.start);
            self.route.push(level);
            self.descend(id, start);
            self.route.pop();
        }
    }
}

/// How the struct `inner` could lie at an offset of the struct `outer`.
pub(super) fn fit(table: &Table, outer: TypeId, offset: u64, inner: TypeId) -> Fit {
    let routes = routes(table, outer, bits_of(offset, 1));
    let is_inner = |level: &Level<'_>| {
        level.bits.start == offset * 8 && table.struct_id(level.type_id) == Some(inner)
    };
    let is_for_casts = |route: &Route<'_>| {
        route.iter().any(|level| level.is_in_union)
            || route.last().is_some_and(|level| matches!(level.selector, Selector::Element(_)))
    };
    if (outer, offset) == (inner, 0) || routes.iter().flatten().any(is_inner) {
        Fit::Member
    } else if routes.iter().any(is_for_casts) {
        Fit::Overlay
    } else {
        Fit::Conflict
    }
}

/// The member at the end of a path of names with dots between them.
pub(super) fn member(table: &Table, holder: TypeId, path: &str) -> Option<Placed> {
    let (mut offset, mut type_id) = (0, holder);
    for name in path.split('.') {
        let inner;
        (inner, type_id) = direct_member(table, type_id, name)?;
        offset += inner;
    }
    Some(Placed { offset, size: table.size_of(type_id)?, type_id })
}

/// Its offset and type. A bitfield has no offset.
fn direct_member(table: &Table, holder: TypeId, name: &str) -> Option<(u64, TypeId)> {
    let mut todo = vec![(0, holder)];
    for _ in 0..MAX_VISITS {
        let (start, holder) = todo.pop()?;
        for member in table.as_struct(holder).iter().flat_map(|found| &found.members) {
            let placed = (start + member.bit_offset / 8, member.type_id);
            if *member.name == *name && member.bits.is_none() {
                return Some(placed);
            } else if member.name.is_empty() && todo.len() < MAX_VISITS {
                todo.push(placed);
            }
        }
    }
    None
}

/// How many bytes a pointer to this struct vouches for.
pub(super) fn extent(table: &Table, id: TypeId) -> Option<u64> {
    let found = table.as_struct(id)?;
    // Most folios are one page, and the struct describes the pages after it too.
    if &*found.name == "folio" {
        return table.size_of(table.struct_named("page")?);
    }
    let last = found.members.last()?;
    match table.resolved(last.type_id) {
        Type::Array { element, .. } if table.size_of(last.type_id)? >= OVERSIZED_ARRAY => {
            Some(last.bit_offset / 8 + table.size_of(*element)?)
        }
        _ => Some(found.size),
    }
}
