#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this build has no `vm` command")
}

pub fn run_as_init() -> Option<std::process::ExitCode> {
    None
}
