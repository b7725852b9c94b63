//! Patterns for the names of functions. `*` stands for anything, at either end of a name. `#` at the
//! end stands for a digit and anything.

pub(crate) enum Pattern {
    Exact(&'static str),
    Prefix(&'static str),
    Suffix(&'static str),
    Infix(&'static str),
    Numbered(&'static str),
}

impl Pattern {
    /// Each rule has a meaning and a list of patterns with spaces between.
    pub fn table<T: Copy>(rules: &[(T, &'static str)]) -> Vec<(T, Self)> {
        let each = |&(meaning, patterns): &(T, &'static str)| {
            patterns.split_whitespace().map(move |text| (meaning, Self::parse(text)))
        };
        rules.iter().flat_map(each).collect()
    }

    fn parse(text: &'static str) -> Self {
        let fixed = text.trim_matches(['*', '#']);
        match (text.starts_with('*'), text.ends_with('*')) {
            _ if text.ends_with('#') => Self::Numbered(fixed),
            (false, false) => Self::Exact(fixed),
            (false, true) => Self::Prefix(fixed),
            (true, false) => Self::Suffix(fixed),
            (true, true) => Self::Infix(fixed),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        match *self {
            Self::Exact(text) => name == text,
            Self::Prefix(text) => name.starts_with(text),
            Self::Suffix(text) => name.ends_with(text),
            Self::Infix(text) => name.contains(text),
            Self::Numbered(text) => name
                .strip_prefix(text)
                .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit())),
        }
    }
}
