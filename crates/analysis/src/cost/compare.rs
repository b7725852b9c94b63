//! Two ledgers compared, by names that hold across builds.

use super::ledger::{Account, Charge, Ledger, Owner, Site};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// An account that differs between two ledgers.
#[derive(Clone, Debug)]
pub struct Change {
    pub account: Account,
    pub per_call: [f64; 2],
    /// The index of the ledger that has more, and the place there, if only one can be meant.
    pub site: Option<(usize, Site)>,
}

/// An account's entries in each ledger.
type Entries<'a> = [Vec<(&'a Charge, u64)>; 2];

/// What differs per call, by item and then the greatest change first. It knows nothing of noise.
pub fn compare(ledgers: [&Ledger; 2]) -> Vec<Change> {
    let mut accounts = BTreeMap::<Account, Entries<'_>>::new();
    for (side, ledger) in ledgers.iter().enumerate() {
        for (charge, amount) in ledger.entries() {
            if ledgers[1 - side].totals.get(charge.item).is_some() {
                accounts.entry(charge.account()).or_default()[side].push((charge, amount.count));
            }
        }
    }
    let calls = ledgers.map(|ledger| ledger.calls);
    let mut changes = Vec::new();
    for (account, entries) in accounts {
        let per_call = per_call(&entries, calls, |_| true);
        if per_call[0] != per_call[1] {
            let side = usize::from(per_call[1] > per_call[0]);
            let site = only_site(&entries, calls, side).map(|site| (side, site));
            changes.push(Change { account, per_call, site });
        }
    }
    changes.sort_by(|a, b| {
        let by_size = b.difference().abs().total_cmp(&a.difference().abs());
        a.account.item.cmp(&b.account.item).then(by_size)
    });
    changes
}

fn per_call(entries: &Entries<'_>, calls: [u64; 2], counts: impl Fn(&Charge) -> bool) -> [f64; 2] {
    [0, 1].map(|side| {
        let counted = entries[side].iter().filter(|(charge, _)| counts(charge));
        counted.map(|&(_, count)| count as f64).sum::<f64>() / calls[side] as f64
    })
}

/// Offsets don't compare across builds, so places are told apart only by their kind and object.
fn only_site(entries: &Entries<'_>, calls: [u64; 2], side: usize) -> Option<Site> {
    let mut judged = BTreeMap::new();
    let mut has_grown = |charge: &Charge| {
        *judged.entry((charge.kind, charge.object.clone())).or_insert_with(|| {
            let is_alike =
                |other: &Charge| other.kind == charge.kind && other.object == charge.object;
            let counts = per_call(entries, calls, is_alike);
            counts[side] > counts[1 - side]
        })
    };
    let grown = entries[side].iter().filter(|(charge, _)| has_grown(charge));
    let sites: Vec<Site> = grown.map(|(charge, _)| charge.site).collect::<Option<_>>()?;
    let addresses: BTreeSet<_> = sites.iter().map(|site| site.address).collect();
    if addresses.len() == 1 { Some(sites[0]) } else { None }
}

impl Change {
    pub fn difference(&self) -> f64 {
        self.per_call[1] - self.per_call[0]
    }
}

/// `+1 atomic in fput`, or `-2 cache lines of struct sock written`.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (item, size) = (self.account.item, self.difference().abs());
        let sign = if self.difference() < 0.0 { '-' } else { '+' };
        let number = rounded(size);
        let noun = if number == "1" { item.noun() } else { item.plural() };
        match (&self.account.owner, noun.rsplit_once(' ')) {
            (Owner::Function(name), _) => write!(f, "{sign}{number} {noun} in {name}"),
            (Owner::Data(name), Some((lines, verb))) if item.is_data_lines() => {
                write!(f, "{sign}{number} {lines} of {name} {verb}")
            }
            (Owner::Data(name), _) => write!(f, "{sign}{number} {noun} of {name}"),
        }
    }
}

/// A mean with two decimals at most, or as many as show that it isn't 0.
pub fn rounded(mean: f64) -> String {
    let decimals = if mean > 0.0 { (-mean.log10()).ceil().max(2.0) as usize } else { 2 };
    let text = format!("{mean:.decimals$}");
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let whole = whole.parse().map_or(whole.into(), ptslice_text::grouped);
    match fraction.trim_end_matches('0') {
        "" => whole,
        fraction => format!("{whole}.{fraction}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cost::Item;

    #[test]
    fn a_change_reads_as_a_phrase() {
        let phrase = |item, owner, per_call| {
            Change { account: Account { item, owner }, per_call, site: None }.to_string()
        };
        let (fput, sock) = (Owner::Function("fput".into()), Owner::Data("struct sock".into()));
        assert_eq!(phrase(Item::Atomics, fput.clone(), [2.0, 3.0]), "+1 atomic in fput");
        assert_eq!(phrase(Item::Locks, fput.clone(), [0.004, 0.0]), "-0.004 locks in fput");
        assert_eq!(phrase(Item::Frees, fput, [0.0, 1200.25]), "+1,200.25 frees in fput");
        let written = phrase(Item::DataLinesWritten, sock, [1.0, 3.0]);
        assert_eq!(written, "+2 cache lines of struct sock written");
    }
}
