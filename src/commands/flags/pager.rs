//! Output that goes through a pager on a terminal.

use crate::render::terminal;
use anyhow::Result;
use std::io::{self, IsTerminal, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(clap::Args, Clone, Copy)]
pub struct PagerArgs {
    /// Don't page the output on a terminal [default: PTSLICE_PAGER, PAGER, or less]
    #[arg(long)]
    no_pager: bool,
}

impl PagerArgs {
    /// A reader that leaves early is no error, so that the exit code keeps its meaning.
    pub fn page(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut pager = if self.no_pager || !io::stdout().is_terminal() { None } else { start() };
        let sink: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
            Some(pipe) => Box::new(pipe),
            None => Box::new(io::stdout()),
        };
        let mut out = terminal::in_stdouts_colours(sink);
        let written = write(&mut out).and_then(|()| Ok(out.flush()?));
        drop(out);
        if let Some(mut pager) = pager {
            wait_for(&mut pager)?;
        }
        let kind = written.as_ref().err().and_then(|e| e.downcast_ref().map(io::Error::kind));
        if kind == Some(io::ErrorKind::BrokenPipe) { Ok(()) } else { written }
    }
}

/// `None` if there is no pager, or the user has set it to nothing.
fn start() -> Option<Child> {
    let setting = ["PTSLICE_PAGER", "PAGER"].iter().find_map(|name| std::env::var(name).ok());
    let words = shlex::split(setting.as_deref().unwrap_or("less"))?;
    let (program, arguments) = words.split_first()?;
    let mut command = Command::new(program);
    if std::env::var_os("LESS").is_none() {
        command.env("LESS", "FRSX");
    }
    command.args(arguments).stdin(Stdio::piped()).spawn().ok()
}

/// Ctrl-C is the pager's from here on; dying of it would leave the pager on the shell's terminal.
fn wait_for(pager: &mut Child) -> io::Result<()> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::new(AtomicBool::new(false)))?;
    pager.wait().map(drop)
}
