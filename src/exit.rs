//! Exit codes, and how an error picks one.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
pub use ptslice_system::Unsupported;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

pub const BAD_INPUT: u8 = 2;
pub const UNSUPPORTED: u8 = 3;

/// Prints the chain of causes once. A reader that closed our stdout wants no message.
pub fn report(error: &anyhow::Error) -> ExitCode {
    report_as_status(error).into()
}

pub fn report_as_status(error: &anyhow::Error) -> u8 {
    let is_broken_pipe = |cause: &(dyn std::error::Error + 'static)| {
        cause
            .downcast_ref()
            .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    if error.chain().any(is_broken_pipe) && is_stdout_closed() {
        return 0;
    }
    crate::render::terminal::error(format_args!("{error:#}"));
    let unsupported = error.is::<Unsupported>() || error.chain().any(|c| c.is::<Unsupported>());
    if unsupported { UNSUPPORTED } else { BAD_INPUT }
}

/// Any other broken pipe, such as one to QEMU or to a file that was named, is a failure.
fn is_stdout_closed() -> bool {
    let stdout = io::stdout();
    // With no event asked for, only an error or a hang-up is reported.
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
