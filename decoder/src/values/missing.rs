//! Why values can't be had, though they were recorded.

/// Each text names the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Missing {
    /// The log can't be read, or is not this trace's.
    #[error("{0}")]
    Damaged(String),
    /// The log ends before the place that was asked for, or can't be joined to the trace there.
    #[error("{0}")]
    Cut(String),
}

impl Missing {
    pub fn damaged(cause: &str) -> Self {
        Self::Damaged(format!("the log of values {cause}; get another copy, or record again"))
    }

    pub(super) fn cut_short() -> Self {
        Self::Cut("the log of values is cut short, so later windows have none; record again".into())
    }

    pub(super) fn at_limit(limit: u64) -> Self {
        let power = (limit.trailing_zeros() / 10).min(3);
        let (number, unit) = (limit >> (10 * power), ["", "K", "M", "G"][power as usize]);
        Self::Cut(format!(
            "the log of values stopped at its limit of {number}{unit}, so later windows have none; \
             record less, or raise --values-limit"
        ))
    }
}
