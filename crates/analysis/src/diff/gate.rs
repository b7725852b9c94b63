//! Whether a difference is too much.

/// How much the own instructions may grow. Without a bound, any difference fails.
#[derive(Clone, Copy)]
pub struct Gate {
    pub percent: Option<f64>,
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Pass,
    CantCompare,
    Fail,
}

pub(super) struct Difference {
    pub is_any: bool,
    /// The own counts, if both are known.
    pub own: Option<[u64; 2]>,
}

impl Gate {
    pub(super) fn judge(self, difference: Difference) -> Outcome {
        let fails = match (self.percent, difference.own) {
            (None, _) => difference.is_any,
            (Some(_), None) => return Outcome::CantCompare,
            (Some(bound), Some([before, after])) => {
                after.saturating_sub(before) as f64 * 100.0 > bound * before as f64
            }
        };
        if fails { Outcome::Fail } else { Outcome::Pass }
    }
}
