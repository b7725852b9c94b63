//! The flags that ask Intel's libipt for a second opinion.

use crate::exit::Unsupported;
use anyhow::Result;
use ptslice_decoder::{Engine, Trace};
use std::path::Path;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct EngineArgs {
    /// The decoder that follows the flow
    #[arg(long, value_name = "ENGINE", value_enum, default_value_t, ignore_case = true)]
    engine: Name,
    /// First decode with both engines, and fail at the first instruction where they differ
    #[arg(long)]
    verify: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Name {
    /// ptslice's own
    #[default]
    #[value(alias = "native", alias = "ptslice")]
    Own,
    /// Intel's, which is slower and resumes only at a PSB after an error
    Libipt,
}

impl EngineArgs {
    /// Refuses both flags in a build without libipt.
    pub fn engine(&self) -> Result<Engine> {
        match self.engine {
            #[cfg(feature = "libipt")]
            Name::Libipt => Ok(Engine::Libipt),
            Name::Own if cfg!(feature = "libipt") || !self.verify => Ok(Engine::Own),
            _ => Err(Unsupported(
                "this ptslice was built without libipt; run `apt install cmake libclang-dev`, then \
                 `cargo install --path . --features libipt` in its source"
                    .into(),
            )
            .into()),
        }
    }

    #[cfg(not(feature = "libipt"))]
    pub fn verify(&self, _: &Trace, _: &Path) -> Result<()> {
        Ok(())
    }

    #[cfg(feature = "libipt")]
    pub fn verify(&self, trace: &Trace, path: &Path) -> Result<()> {
        if self.verify { verdict::tell(trace, path) } else { Ok(()) }
    }
}

#[cfg(feature = "libipt")]
mod verdict {
    use crate::render::terminal;
    use anyhow::{Result, bail};
    use ptslice_analysis::named;
    use ptslice_decoder::verify::{Difference, Next, compare};
    use ptslice_decoder::{Trace, View};
    use ptslice_text::counted;
    use std::path::Path;

    pub fn tell(trace: &Trace, path: &Path) -> Result<()> {
        let found = named(compare(trace), path)?;
        let agreed = counted(found.agreed, "instruction");
        if let Some(Difference { cpu, offset, after, ours, libipt }) = found.difference {
            let cpu = cpu.map_or(String::new(), |cpu| format!(" of cpu {cpu}"));
            let after = after.map_or(String::new(), |at| {
                format!(", after {}", place(trace, at, View::default()))
            });
            bail!(
                "{}: the engines differ past the PSB at offset {offset:#x}{cpu}{after}: ptslice has \
                 {}, and libipt has {}; they agree on {agreed} before that",
                path.display(),
                describe(trace, &ours),
                describe(trace, &libipt),
            );
        }
        terminal::note(format_args!("verified: ptslice and libipt agree on {agreed}"));
        let left_out = [
            (found.after_page_switch, "from a write to CR3 to the return to user space"),
            (found.near_gaps, "next to gaps"),
        ];
        for (count, place) in left_out.into_iter().filter(|&(count, _)| count > 0) {
            let count = counted(count, "instruction");
            terminal::note(format_args!("not compared: {count} {place}, which libipt leaves out"));
        }
        Ok(())
    }

    fn describe(trace: &Trace, next: &Next) -> String {
        match *next {
            Next::Instruction(address, view) => place(trace, address, view),
            Next::Off => "tracing going off".into(),
            Next::Gap(ref gap) => format!("a gap, as {}", gap.message),
            Next::End => "no more".into(),
        }
    }

    fn place(trace: &Trace, address: u64, view: View) -> String {
        match trace.symbol(view, address) {
            Some(symbol) => format!("{address:#x} ({}+{:#x})", symbol.name, symbol.offset),
            None => format!("{address:#x}"),
        }
    }
}
