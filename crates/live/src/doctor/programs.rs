//! Running the programs that the self-test compares.

use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that must succeed. An error names it by its first argument.
pub fn run(command: &mut Command) -> Result<Printed> {
    let name = command.get_args().next().unwrap_or_default().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("can't run `{name}`"))?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "`{name}` failed ({})\n{stderr}", output.status);
    Ok(Printed { stdout: String::from_utf8_lossy(&output.stdout).into_owned(), stderr })
}
