//! Which struct lay at which address, from when until when. Times are indices of instructions.

use crate::types::layout::{self, Fit, overlap};
use crate::types::table::{Table, TypeId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Addresses are indexed in pieces of this size.
const BUCKET: u64 = 512;
/// Nothing is followed further into an object or an allocation.
const MAX_SIZE: u64 = 1 << 20;
/// The end of a life that still lasts.
const OPEN: u64 = u64::MAX;

/// How a struct came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// A function took or returned a pointer to it.
    Call,
    /// A member pointed to it. Members may be stale, or point at a list's head as if it were an entry.
    Member,
}

/// That a struct lies at an address.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub base: u64,
    pub type_id: TypeId,
    pub evidence: Evidence,
    pub time: u64,
    pub is_on_stack: bool,
}

/// What became of a claim.
pub enum Verdict {
    /// It is new, and holds from the object's allocation to its free.
    Lasting(Range<u64>),
    /// It holds for memory that is put to other uses without notice: the stack, a union or a buffer.
    Borrowed(SiteId),
    /// It was known already, or is refused.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId(usize);

/// One type at one address.
pub struct Site {
    pub extent: Range<u64>,
    pub type_id: TypeId,
    /// In order.
    lives: Vec<Life>,
}

struct Life {
    times: Range<u64>,
    evidence: Evidence,
    is_borrowed: bool,
    is_overlay: bool,
}

impl Site {
    fn life_at(&self, time: u64) -> Option<&Life> {
        let life = self.lives.get(self.lives.partition_point(|life| life.times.end <= time))?;
        life.times.contains(&time).then_some(life)
    }

    fn open_life(&mut self) -> Option<&mut Life> {
        self.lives.last_mut().filter(|life| life.times.end == OPEN)
    }

    pub fn is_alive(&self) -> bool {
        self.lives.last().is_some_and(|life| life.times.end == OPEN)
    }
}

#[derive(Default)]
struct Bucket {
    sites: Vec<SiteId>,
    /// The latest allocation at each address, with its time.
    allocations: Vec<(Range<u64>, u64)>,
}

pub struct Map<'t> {
    table: &'t Table,
    sites: Vec<Site>,
    buckets: FxHashMap<u64, Bucket>,
    fits: FxHashMap<(TypeId, u64, TypeId), Fit>,
}

fn extent_of(base: u64, size: u64) -> Range<u64> {
    base..base.saturating_add(size.clamp(1, MAX_SIZE))
}

fn bucket_keys(extent: &Range<u64>) -> Range<u64> {
    extent.start / BUCKET..extent.end.div_ceil(BUCKET)
}

impl<'t> Map<'t> {
    pub fn new(table: &'t Table) -> Self {
        Self { table, sites: Vec::new(), buckets: FxHashMap::default(), fits: FxHashMap::default() }
    }

    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id.0]
    }

    /// The outermost struct at an address, unless a part of that was cast to another.
    pub fn at(&self, time: u64, address: u64) -> Option<&Site> {
        let sites = self.buckets.get(&(address / BUCKET))?.sites.iter().map(|&id| self.site(id));
        let alive = sites
            .filter(|site| site.extent.contains(&address))
            .filter_map(|site| Some((site, site.life_at(time)?)));
        let rank =
            |(site, life): &(&Site, &Life)| (life.is_overlay, site.extent.end - site.extent.start);
        Some(alive.max_by_key(rank)?.0)
    }

    pub fn claim(&mut self, claim: Claim) -> Verdict {
        let Some(size) = layout::extent(self.table, claim.type_id) else { return Verdict::Nothing };
        let extent = extent_of(claim.base, size);
        let (mut is_overlay, mut conflicts) = (false, Vec::new());
        let mut living = self.overlapping(&extent);
        living.retain(|&id| self.site(id).is_alive());
        let mut relations: Vec<_> =
            living.into_iter().map(|id| (self.relation(id, &claim, &extent), id)).collect();
        relations.sort();
        for (relation, id) in relations {
            match relation {
                Relation::Known => return self.confirm(id, &claim),
                Relation::Holds => {}
                Relation::Overlay => is_overlay = true,
                Relation::Conflict => conflicts.push(id),
            }
        }
        if claim.evidence == Evidence::Member && (is_overlay || !conflicts.is_empty()) {
            return Verdict::Nothing;
        }
        conflicts.into_iter().for_each(|id| self.refute(id, claim.time));
        let is_borrowed = is_overlay || claim.is_on_stack;
        let last_change = self.last_change(&extent);
        if last_change > claim.time {
            return Verdict::Nothing;
        }
        let start = if is_borrowed { claim.time } else { last_change };
        let id = self.site_for(&extent, claim.type_id);
        let life = Life { times: start..OPEN, evidence: claim.evidence, is_borrowed, is_overlay };
        self.sites[id.0].lives.push(life);
        if is_borrowed { Verdict::Borrowed(id) } else { Verdict::Lasting(extent) }
    }

    /// Ends all that lay in a new allocation, and bounds the hindsight of what will.
    pub fn allocate(&mut self, base: u64, size: u64, time: u64) -> Range<u64> {
        let extent = extent_of(base, size);
        self.overlapping(&extent).into_iter().for_each(|id| self.end(id, time));
        for key in bucket_keys(&extent) {
            let allocations = &mut self.buckets.entry(key).or_default().allocations;
            allocations.retain(|(known, _)| *known != extent);
            allocations.push((extent.clone(), time));
        }
        extent
    }

    /// Ends the structs at an address, and those inside them.
    pub fn free(&mut self, address: u64, time: u64) {
        let extent = self.at(time, address).map_or(extent_of(address, 1), |s| s.extent.clone());
        self.overlapping(&extent).into_iter().for_each(|id| self.end(id, time));
    }

    pub fn end(&mut self, id: SiteId, time: u64) {
        if let Some(life) = self.sites[id.0].open_life() {
            life.times.end = time.max(life.times.start);
        }
    }

    /// What only a member claimed, and a call contradicts, may never have been there.
    fn refute(&mut self, id: SiteId, time: u64) {
        let site = &mut self.sites[id.0];
        if site.open_life().is_some_and(|life| life.evidence == Evidence::Member) {
            site.lives.pop();
        }
        self.end(id, time);
    }

    fn confirm(&mut self, id: SiteId, claim: &Claim) -> Verdict {
        let site = &mut self.sites[id.0];
        let is_itself = site.type_id == claim.type_id;
        match site.open_life() {
            Some(life) if is_itself => {
                if claim.evidence == Evidence::Call {
                    life.evidence = Evidence::Call;
                }
                if life.is_borrowed { Verdict::Borrowed(id) } else { Verdict::Nothing }
            }
            _ => Verdict::Nothing,
        }
    }

    fn relation(&mut self, id: SiteId, claim: &Claim, extent: &Range<u64>) -> Relation {
        let Site { extent: known, type_id, .. } = &self.sites[id.0];
        let mut fit = |outer, offset, inner| {
            let find = || layout::fit(self.table, outer, offset, inner);
            *self.fits.entry((outer, offset, inner)).or_insert_with(find)
        };
        let mut as_inner = Fit::Conflict;
        if known.contains(&extent.start) {
            as_inner = fit(*type_id, extent.start - known.start, claim.type_id);
        }
        if as_inner == Fit::Member {
            Relation::Known
        } else if extent.contains(&known.start)
            && fit(claim.type_id, known.start - extent.start, *type_id) == Fit::Member
        {
            Relation::Holds
        } else if as_inner == Fit::Overlay && extent.end <= known.end {
            Relation::Overlay
        } else {
            Relation::Conflict
        }
    }

    /// When some of these bytes were last allocated, or last ceased to be what they were.
    fn last_change(&self, extent: &Range<u64>) -> u64 {
        let buckets = bucket_keys(extent).filter_map(|key| self.buckets.get(&key));
        let allocations = buckets.flat_map(|bucket| &bucket.allocations);
        let allocated = allocations.filter(|(at, _)| overlap(at, extent)).map(|&(_, time)| time);
        let ended = self.overlapping(extent).into_iter().filter_map(|id| {
            self.site(id).lives.iter().map(|life| life.times.end).rfind(|&end| end != OPEN)
        });
        allocated.chain(ended).max().unwrap_or(0)
    }

    fn overlapping(&self, extent: &Range<u64>) -> Vec<SiteId> {
        let buckets = bucket_keys(extent).filter_map(|key| self.buckets.get(&key));
        let mut ids: Vec<_> = buckets.flat_map(|bucket| &bucket.sites).copied().collect();
        ids.retain(|&id| overlap(&self.site(id).extent, extent));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn site_for(&mut self, extent: &Range<u64>, type_id: TypeId) -> SiteId {
        let is_it =
            |&id: &SiteId| (&self.site(id).extent, self.site(id).type_id) == (extent, type_id);
        if let Some(id) = self.overlapping(extent).into_iter().find(is_it) {
            return id;
        }
        let id = SiteId(self.sites.len());
        self.sites.push(Site { extent: extent.clone(), type_id, lives: Vec::new() });
        bucket_keys(extent).for_each(|key| self.buckets.entry(key).or_default().sites.push(id));
        id
    }
}

/// How a claim stands to a struct that is known in the same bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    /// It is that struct, or one of its members.
    Known,
    /// That struct is one of its members.
    Holds,
    Overlay,
    Conflict,
}
