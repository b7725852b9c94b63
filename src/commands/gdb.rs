//! `ptslice gdb`: a window with values, served to gdb.

/// Step through a call in gdb, forwards and backwards
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this command is not built yet")
}
