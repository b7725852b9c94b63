//! The flags that say where source lines are.

use super::input::SourceArgs;
use anyhow::Result;
use ptslice_analysis::{SourceSearch, Sources};
use ptslice_decoder::Trace;
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Source lines")]
pub struct LineArgs {
    /// Directory with debug information, laid out like /usr/lib/debug, or a module's build directory
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Source tree, if it is no longer where it was compiled
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

impl LineArgs {
    pub fn sources<'a>(&self, trace: &'a Trace, code: &SourceArgs) -> Result<Sources<'a>> {
        let mut search = SourceSearch::default();
        search.vmlinux = code.vmlinux.clone();
        search.debug_dirs = self.debug_dir.clone();
        search.source_dirs = self.source_dir.clone();
        search.fetched = ptslice_vm::source::directory();
        Sources::new(trace, &search)
    }
}
