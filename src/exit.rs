//! Exit codes, and how an error picks one.

pub use ptslice_system::Unsupported;
use std::io::ErrorKind;
use std::process::ExitCode;

pub const BAD_INPUT: u8 = 2;
pub const UNSUPPORTED: u8 = 3;

/// Prints the chain of causes once. A reader that closed our stdout wants no message.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let io_kind = |cause: &(dyn std::error::Error + 'static)| {
        let json = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind).or_else(json)
    };
    if error.chain().any(|cause| io_kind(cause) == Some(ErrorKind::BrokenPipe)) {
        return ExitCode::SUCCESS;
    }
    crate::render::terminal::error(format_args!("{error:#}"));
    let unsupported = error.is::<Unsupported>() || error.chain().any(|c| c.is::<Unsupported>());
    ExitCode::from(if unsupported { UNSUPPORTED } else { BAD_INPUT })
}
