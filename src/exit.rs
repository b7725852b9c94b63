//! Exit codes, and how an error picks one.

use std::fmt;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

pub const BAD_INPUT: u8 = 2;
pub const UNSUPPORTED: u8 = 3;

/// This machine can't do what was asked. The text names the cause and the cure.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Prints the chain of causes once. A reader that closed our stdout wants no message.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let io_kind = |cause: &(dyn std::error::Error + 'static)| {
        let json = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind).or_else(json)
    };
    if error.chain().any(|cause| io_kind(cause) == Some(ErrorKind::BrokenPipe)) {
        return ExitCode::SUCCESS;
    }
    crate::terminal::error(format_args!("{error:#}"));
    let unsupported = error.is::<Unsupported>() || error.chain().any(|c| c.is::<Unsupported>());
    ExitCode::from(if unsupported { UNSUPPORTED } else { BAD_INPUT })
}

/// A child's status as a shell would pass it on.
pub fn code_of(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
}
