//! The ledger of one request to the module.

use crate::{json_of, rows};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

pub struct Priced {
    function: String,
    report: Value,
}

impl Priced {
    pub fn of(trace: &Path, window: u64, request: &str) -> Self {
        let report = json_of(&format!("cost -w {window}"), trace);
        Self { function: format!("priced_{request}"), report }
    }

    pub fn total(&self, item: &str) -> u64 {
        self.report["windows"][0]["cost"][item].as_u64().unwrap()
    }

    /// In any function.
    pub fn all_places(&self, item: &str) -> impl Iterator<Item = &Value> {
        rows(&self.report, "places").iter().filter(move |place| place["item"] == item)
    }

    /// In the request's function.
    pub fn places(&self, item: &str) -> impl Iterator<Item = &Value> {
        self.all_places(item).filter(|place| place["function"] == *self.function)
    }

    /// The sums of an item in the request's function.
    pub fn by(&self, key: &str, item: &str) -> String {
        sums_by(key, self.places(item))
    }

    pub fn warns(&self, part: &str) -> bool {
        self.report["warnings"].to_string().contains(part)
    }
}

/// For the key `kind`, something like `mutex 1, spinlock 2`. A null reads as `?`.
pub fn sums_by<'a>(key: &str, places: impl Iterator<Item = &'a Value>) -> String {
    let mut sums = BTreeMap::<_, u64>::new();
    for place in places {
        let count = place["count"].as_u64().unwrap();
        *sums.entry(place[key].as_str().unwrap_or("?")).or_default() += count;
    }
    sums.iter().map(|(name, sum)| format!("{name} {sum}")).collect::<Vec<_>>().join(", ")
}
