//! `ptslice man` and `ptslice completions`, both made from the definitions of the flags.

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use ptslice_system::output::write_whole;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice man -o ~/.local/share/man/man1    then `man ptslice-record` works")]
pub struct ManArgs {
    /// The directory to write to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice completions bash > ~/.local/share/bash-completion/completions/ptslice
  ptslice completions zsh > ~/.zfunc/_ptslice
  ptslice completions fish > ~/.config/fish/completions/ptslice.fish")]
pub struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn completions(args: CompletionsArgs, mut root: Command) -> Result<ExitCode> {
    // The generator panics if it can't write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "ptslice", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: ManArgs, root: Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&args.output)
        .with_context(|| format!("can't create {}", args.output.display()))?;
    let mut root = root.disable_help_subcommand(true);
    root.build();
    write_pages(&root, &args.output)?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, directory: &Path) -> Result<()> {
    let page = Man::new(command.clone()).source(concat!("ptslice ", env!("CARGO_PKG_VERSION")));
    write_whole(&directory.join(page.get_filename()), |out| {
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        page.render_description_section(out)?;
        page.render_options_section(out)?;
        if command.has_subcommands() {
            page.render_subcommands_section(out)?;
        }
        closing_sections(command).to_writer(out)?;
        // Unlike a recording, a page is for everyone.
        Ok(out.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?)
    })?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, directory))
}

/// What `--help` ends with, line by line, since it is set in columns.
fn closing_sections(command: &Command) -> Roff {
    let text = command.get_after_long_help().or(command.get_after_help());
    let text = text.map(ToString::to_string).unwrap_or_default();
    let (notes, examples) = text.split_once("Examples:\n").unwrap_or((&text, ""));
    let mut roff = Roff::new();
    for (heading, text) in [("NOTES", notes.trim_end()), ("EXAMPLES", examples)] {
        if !text.is_empty() {
            roff.control("SH", [heading]).control("nf", []);
            text.lines().for_each(|line| _ = roff.text([roman(line)]));
            roff.control("fi", []);
        }
    }
    roff
}
