//! Patterns for the names of functions. `*` stands for anything, at either end of a name. `#` at the
//! end stands for a digit and anything.

/// Patterns, each with a meaning.
pub(crate) struct Patterns<T>(Vec<Rule<T>>);

struct Rule<T> {
    meaning: T,
    pattern: Pattern,
    /// Of its fixed text. A name that lacks one of them can't match, which rules out nearly all.
    pairs: u128,
}

impl<T: Copy> Patterns<T> {
    /// Each rule has a meaning and a list of patterns with spaces between.
    pub fn new(rules: &[(T, &'static str)]) -> Self {
        let each = |&(meaning, patterns): &(T, &'static str)| {
            patterns.split_whitespace().map(move |text| Rule {
                meaning,
                pattern: Pattern::parse(text),
                pairs: letter_pairs(text.trim_matches(WILDCARDS)),
            })
        };
        Self(rules.iter().flat_map(each).collect())
    }

    /// The meanings of the patterns that a name matches, in the order of the rules.
    pub fn meanings(&self, name: &str) -> impl Iterator<Item = T> {
        let pairs = letter_pairs(name);
        let candidates = self.0.iter().filter(move |rule| rule.pairs & !pairs == 0);
        candidates.filter(|rule| rule.pattern.matches(name)).map(|rule| rule.meaning)
    }
}

/// A bit for each two neighbouring bytes.
fn letter_pairs(text: &str) -> u128 {
    let bit = |pair: &[u8]| 1 << ((u32::from(pair[0]) * 29 + u32::from(pair[1])) % u128::BITS);
    text.as_bytes().windows(2).fold(0, |bits, pair| bits | bit(pair))
}

const WILDCARDS: [char; 2] = ['*', '#'];

enum Pattern {
    Exact(&'static str),
    Prefix(&'static str),
    Suffix(&'static str),
    Infix(&'static str),
    Numbered(&'static str),
}

impl Pattern {
    fn parse(text: &'static str) -> Self {
        let fixed = text.trim_matches(WILDCARDS);
        match (text.starts_with('*'), text.ends_with('*')) {
            _ if text.ends_with('#') => Self::Numbered(fixed),
            (false, false) => Self::Exact(fixed),
            (false, true) => Self::Prefix(fixed),
            (true, false) => Self::Suffix(fixed),
            (true, true) => Self::Infix(fixed),
        }
    }

    fn matches(&self, name: &str) -> bool {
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
