//! Running a function of this program as the job's command. A fork costs far less than an exec.
#![allow(unsafe_code)]

use crate::protocol::Job;
use nix::unistd::{self, ForkResult, Pid};
use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

unsafe extern "C" {
    static mut environ: *const *mut libc::c_char;
}

/// The pipe gets the function's result. The child then stays, since closing its files can take long.
pub fn fork(
    job: &Job,
    streams: [OwnedFd; 3],
    function: impl FnOnce() -> u8,
) -> io::Result<(Pid, PipeReader)> {
    let (result, mut writer) = io::pipe()?;
    // SAFETY: our other threads still wait for their work, and hold no lock.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok((child, result));
    }
    // Unwinding would take the child into the code of process 1.
    let work = std::panic::AssertUnwindSafe(|| enter(job, streams, &writer).map(|()| function()));
    let status = match std::panic::catch_unwind(work) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => {
            eprintln!("error: can't start in the guest: {error}");
            126
        }
        Err(_) => 101,
    };
    let _ = io::stdout().flush();
    close(0, 2);
    let _ = writer.write_all(&[status]);
    loop {
        unistd::pause();
    }
}

/// Makes this process what an exec of the job's command would have, but for one more descriptor.
fn enter(job: &Job, [stdin, stdout, stderr]: [OwnedFd; 3], kept: &PipeWriter) -> io::Result<()> {
    unistd::dup2_stdin(stdin)?;
    unistd::dup2_stdout(stdout)?;
    unistd::dup2_stderr(stderr)?;
    close(3, kept.as_raw_fd() - 1);
    close(kept.as_raw_fd() + 1, i32::MAX);
    std::env::set_current_dir(&job.directory)?;
    super::process::lead_a_session()?;

    let mut variables = Vec::new();
    for (name, value) in &job.environment {
        variables
            .push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?.into_raw());
    }
    variables.push(std::ptr::null_mut());
    // SAFETY: this is the only thread, and the list is never freed. `set_var` refuses some names.
    unsafe { environ = variables.leak().as_ptr() };
    Ok(())
}

fn close(first: i32, last: i32) {
    // SAFETY: the child never returns to the owners of these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
}
