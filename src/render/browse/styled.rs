//! Turns what the other views write into lines for the screen.

use anstream::adapter::WinconBytes;
use anstyle::Effects;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

pub type Lines = Vec<Line<'static>>;

/// The lines that a writer writes, in its colours.
pub fn written<E>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Lines, E> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).lines().map(line).collect())
}

/// Reads the colours in a line of text. Any other escape sequence is dropped.
pub fn line(text: &str) -> Line<'static> {
    let span = |(found, text)| Span::styled(text, style(found));
    WinconBytes::new().extract_next(text.as_bytes()).map(span).collect()
}

fn style(found: anstyle::Style) -> Style {
    let mut style = Style::new();
    if let Some(anstyle::Color::Ansi(colour)) = found.get_fg_color() {
        style = style.fg(Color::Indexed(colour as u8));
    }
    for (effect, modifier) in [(Effects::BOLD, Modifier::BOLD), (Effects::DIMMED, Modifier::DIM)] {
        if found.get_effects().contains(effect) {
            style = style.add_modifier(modifier);
        }
    }
    style
}

/// Breaks lines between words, and inside a word that is wider than a row.
pub fn wrapped(lines: &[Line<'_>], width: u16) -> Lines {
    const INDENT: &str = "      ";
    let (width, mut rows) = (usize::from(width), Vec::new());
    let longest_word = width.saturating_sub(INDENT.len()).max(1);
    for line in lines {
        let (mut row, mut used) = (Line::default(), 0);
        for span in &line.spans {
            for word in span.content.split_inclusive(' ') {
                for piece in word.chars().collect::<Vec<_>>().chunks(longest_word) {
                    let piece = String::from_iter(piece);
                    if used > 0 && used + piece.trim_end().width() > width {
                        rows.push(std::mem::replace(&mut row, Line::from(INDENT)));
                        used = INDENT.len();
                    }
                    used += piece.width();
                    row.push_span(Span::styled(piece, span.style));
                }
            }
        }
        rows.push(row);
    }
    rows
}
