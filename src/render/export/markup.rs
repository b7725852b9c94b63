//! Text from a trace inside XML or HTML.

/// Text for an element or a quoted attribute of XML or HTML.
pub fn markup(text: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
        // XML has no way to hold these.
        '\u{fffe}' | '\u{ffff}' => c.escape_default().collect(),
        _ => c.into(),
    };
    ptslice_text::printable(text).chars().map(escape).collect()
}
