//! Naming the member that an access touched, where unions and wrappers offer several names.

use super::layout::{self, Level, Route, Selector, overlap};
use super::table::{Table, TypeId};
use std::ops::Range;

/// More members than this are named by what holds them all.
const MAX_ALTERNATIVES: usize = 3;

/// Structs whose members say less than the name that their holder gave them.
const PLUMBING: [&str; 18] = [
    "callback_head",
    "completion",
    "hlist_bl_node",
    "hlist_node",
    "hlist_nulls_node",
    "list_head",
    "mutex",
    "percpu_counter",
    "percpu_ref",
    "raw_spinlock",
    "rb_node",
    "rb_root_cached",
    "rt_mutex",
    "rw_semaphore",
    "seqcount",
    "spinlock",
    "wait_queue_head",
    "xarray",
];

/// Members of unions whose other members are for an object that is dying or was never whole.
const IN_USE: [&str; 2] = ["i_fop", "skc_flags"];

/// Members of unions that only align another, or give a second view of it.
const SPARE: [&str; 6] =
    ["__align", "__ubuf_iovec", "_pp_mapping_pad", "csx", "dev_rcu", "fred_cs"];

/// Structs that are embedded in many others, and that code passes around on their own.
const BASES: [&str; 9] = [
    "address_space",
    "bpf_map",
    "inet_connection_sock",
    "inet_sock",
    "inode",
    "kern_ipc_perm",
    "ns_common",
    "sock",
    "vfsmount",
];

/// Some bits of a struct.
pub(super) struct Query {
    pub bits: Range<u64>,
    /// Those of them that matter. Bit 0 is the first.
    pub mask: u64,
    /// If the struct is a union: a member of the part that is in use.
    pub part: Option<&'static str>,
}

impl Query {
    pub fn whole(offset: u64, size: u64) -> Self {
        Self { bits: layout::bits_of(offset, size), mask: u64::MAX, part: None }
    }
}

/// What lies at some bits of a struct: one member, or several that can't be told apart.
pub(super) struct Members<'t> {
    table: &'t Table,
    root: TypeId,
    /// Never empty.
    routes: Vec<Route<'t>>,
}

impl<'t> Members<'t> {
    pub fn at(table: &'t Table, root: TypeId, query: Query) -> Option<Self> {
        let Query { bits, mask, part } = query;
        let mut routes = layout::routes(table, root, bits.clone());
        routes.retain(|route| route.last().is_some_and(|last| is_masked(&last.bits, &bits, mask)));
        let is_free_pointer =
            |level: &Level<'_>| table.typedefs(level.type_id).any(|name| name == "freeptr_t");
        prefer(&mut routes, |route| !route.iter().any(is_free_pointer));
        prefer(&mut routes, |route| !route.iter().any(|level| SPARE.contains(&name_of(level))));
        if let Some(part) = part {
            routes.retain(|route| match route[0].selector {
                Selector::Anonymous => layout::member(table, route[0].type_id, part).is_some(),
                selector => selector == Selector::Member(part),
            });
        }
        prefer(&mut routes, |route| route.iter().any(|level| IN_USE.contains(&name_of(level))));
        prefer(&mut routes, |route| route.last().is_some_and(|last| last.bits == bits));
        Self::among(table, root, routes)
    }

    /// The member at an offset that is a struct with this tag.
    pub fn holding(table: &'t Table, root: TypeId, offset: u64, tag: &str) -> Option<Self> {
        let is_it = |level: &Level<'_>| {
            level.bits.start == offset * 8
                && table.as_struct(level.type_id).is_some_and(|found| *found.name == *tag)
        };
        let routes = layout::routes(table, root, layout::bits_of(offset, 1));
        let up_to_it = |route: &Route<'t>| Some(route[..=route.iter().position(is_it)?].to_vec());
        Self::among(table, root, routes.iter().filter_map(up_to_it).collect())
    }

    fn among(table: &'t Table, root: TypeId, mut routes: Vec<Route<'t>>) -> Option<Self> {
        routes.dedup();
        let spellings: Vec<_> = routes.iter().map(|route| unwrapped(table, route)).collect();
        if spellings.windows(2).all(|pair| pair[0] != pair[1] && are_aliases(pair[0], pair[1])) {
            prefer(&mut routes, |route| !route.iter().any(is_private_alias));
            routes.truncate(1);
        }
        if routes.is_empty() { None } else { Some(Self { table, root, routes }) }
    }

    /// The declared type of the innermost number, if there is only one.
    pub fn innermost_type(&self) -> Option<TypeId> {
        match &self.routes[..] {
            [route] => Some(route.last()?.type_id),
            _ => None,
        }
    }

    /// The routes as a person would name them.
    fn named(&self) -> Vec<&[Level<'t>]> {
        let mut named: Vec<_> =
            self.routes.iter().map(|route| unwrapped(self.table, route)).collect();
        named.dedup();
        if named.len() > MAX_ALTERNATIVES {
            let shared = named.iter().map(|route| shared_levels(route, named[0])).min();
            return vec![&named[0][..shared.unwrap_or(0)]];
        }
        named
    }

    /// The member, if only one is named.
    pub fn only(&self) -> Option<&Level<'t>> {
        match self.named()[..] {
            [route] => route.last().filter(|last| last.selector != Selector::Anonymous),
            _ => None,
        }
    }

    /// `netns_ipv4` and `sysctl_ip_default_ttl`: the innermost struct with a tag, and the way on from
    /// it. That is empty if too many members are touched.
    pub fn holder_and_member(&self) -> (&'t str, String) {
        let named: Vec<_> = self.named().into_iter().map(|r| self.outside_plumbing(r)).collect();
        let last_member = |route: &&[Level<'_>]| route.iter().rposition(is_member).unwrap_or(0);
        let shared = named.iter().map(|route| shared_levels(route, named[0]));
        let outside = shared.chain(named.iter().map(last_member)).min().unwrap_or(0);
        let tag_of = |id| self.table.as_struct(id).map_or("", |found| &found.name);
        let is_holder = |level: &Level<'_>| {
            level.selector != Selector::Anonymous && !tag_of(level.type_id).is_empty()
        };
        let (holder, start) = match named[0][..outside].iter().rposition(is_holder) {
            Some(index) => (named[0][index].type_id, index + 1),
            None => (self.root, 0),
        };
        let mut members: Vec<_> = named.iter().map(|route| dotted(&route[start..])).collect();
        members.dedup();
        (tag_of(holder), members.join("|"))
    }

    /// `.rlim[7].rlim_cur`: all the way from the outermost struct.
    pub fn path(&self) -> String {
        self.path_from(0)
    }

    /// `inode` and `.i_uid`, if the member lies in a struct that is passed around on its own.
    pub fn base_and_path(&self) -> Option<(&'t str, String)> {
        let named = self.named();
        let shared = named.iter().map(|route| shared_levels(route, named[0])).min()?;
        let outside = &named[0][..shared.min(named[0].len().saturating_sub(1))];
        outside.iter().enumerate().rev().find_map(|(index, level)| {
            let tag = &*self.table.as_struct(level.type_id)?.name;
            is_base(tag).then(|| (tag, self.path_from(index + 1)))
        })
    }

    fn path_from(&self, level: usize) -> String {
        let named: Vec<_> = self.named().into_iter().map(|route| &route[level..]).collect();
        let shared = named.iter().map(|route| shared_levels(route, named[0])).min().unwrap_or(0);
        let others = named[1..]
            .iter()
            .map(|route| format!("|{}", spelled(&route[shared..]).trim_start_matches('.')));
        spelled(named[0]) + &others.collect::<String>()
    }

    fn outside_plumbing<'r>(&self, route: &'r [Level<'t>]) -> &'r [Level<'t>] {
        let is_plumbing = |level: &Level<'_>| {
            self.table.as_struct(level.type_id).is_some_and(|s| PLUMBING.contains(&&*s.name))
        };
        route.iter().position(is_plumbing).map_or(route, |index| &route[..=index])
    }
}

pub(super) fn is_base(tag: &str) -> bool {
    BASES.contains(&tag)
}

/// Keeps only the preferred routes, if there are any.
fn prefer<'t>(routes: &mut Vec<Route<'t>>, is_preferred: impl Fn(&Route<'t>) -> bool) {
    if routes.iter().any(&is_preferred) {
        routes.retain(is_preferred);
    }
}

fn is_masked(member: &Range<u64>, access: &Range<u64>, mask: u64) -> bool {
    let is_in_member = |bit: u64| overlap(member, &(access.start + bit..access.start + bit + 1));
    mask == u64::MAX || (0..64).any(|bit| mask >> bit & 1 == 1 && is_in_member(bit))
}

/// The route without what lies inside a wrapper.
fn unwrapped<'r, 't>(table: &Table, route: &'r [Level<'t>]) -> &'r [Level<'t>] {
    let is_wrapper = |level: &Level<'_>| {
        level.selector != Selector::Anonymous
            && table.as_struct(level.type_id).is_some_and(|found| found.is_wrapper())
    };
    route.iter().position(is_wrapper).map_or(route, |index| &route[..=index])
}

fn shared_levels(a: &[Level<'_>], b: &[Level<'_>]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Whether a union only spells one member in two ways: `f_path` and `__f_path`, `vm_flags` and
/// `flags`, `mark` and `headers.mark`, or two structs of one type.
fn are_aliases(a: &[Level<'_>], b: &[Level<'_>]) -> bool {
    let shared = shared_levels(a, b);
    let [first, second] = [a, b].map(|route| dotted(&route[shared..]));
    let holder = |route: &[Level<'_>]| route.iter().nth_back(1).map(|level| level.type_id);
    let extends = |long: &str, short: &str| {
        long.strip_suffix(short).is_some_and(|rest| rest.is_empty() || rest.ends_with(['_', '.']))
    };
    a.last().map(|last| &last.bits) == b.last().map(|last| &last.bits)
        && (extends(&first, &second)
            || extends(&second, &first)
            || holder(a) == holder(b) && a.last() == b.last())
}

fn is_private_alias(level: &Level<'_>) -> bool {
    level.is_in_union && name_of(level).starts_with('_')
}

fn is_member(level: &Level<'_>) -> bool {
    matches!(level.selector, Selector::Member(_))
}

fn name_of<'t>(level: &Level<'t>) -> &'t str {
    match level.selector {
        Selector::Member(name) => name,
        _ => "",
    }
}

/// `rlim.rlim_cur`.
fn dotted(route: &[Level<'_>]) -> String {
    route.iter().filter(|level| is_member(level)).map(name_of).collect::<Vec<_>>().join(".")
}

/// `.rlim[7].rlim_cur`.
fn spelled(route: &[Level<'_>]) -> String {
    let spell = |level: &Level<'_>| match level.selector {
        Selector::Member(name) => format!(".{name}"),
        Selector::Anonymous => String::new(),
        Selector::Element(index) => format!("[{index}]"),
    };
    route.iter().map(spell).collect()
}
