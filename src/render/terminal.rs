//! Messages on stderr, and colours.

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use ptslice_text::printable;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

pub const HEADING: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const CAUTION: Style = AnsiColor::Yellow.on_default();

/// Passes colours on only if stdout should get them. It must be flushed.
pub fn in_stdouts_colours(sink: impl Write + 'static) -> impl Write {
    // Buffered below the colour filter, which writes each stretch of text on its own.
    let buffered: Box<dyn Write> = Box::new(BufWriter::with_capacity(64 << 10, sink));
    AutoStream::new(buffered, AutoStream::choice(&io::stdout()))
}

pub fn error(message: impl Display) {
    tell(BAD.bold(), "error", message);
}

pub fn warn(message: impl Display) {
    tell(CAUTION.bold(), "warning", message);
}

pub fn note(message: impl Display) {
    tell(HEADING, "ptslice", message);
}

fn tell(style: Style, label: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", lines.join("\n"));
}

/// The libraries print nothing: they tell what happens through the `log` crate.
pub fn print_library_messages() {
    if log::set_logger(&Messages).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

struct Messages;

impl log::Log for Messages {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("ptslice")
    }

    fn log(&self, record: &log::Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        match record.level() {
            log::Level::Error => error(record.args()),
            log::Level::Warn => warn(record.args()),
            _ => note(record.args()),
        }
    }

    fn flush(&self) {}
}
