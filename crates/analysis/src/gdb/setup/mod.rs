//! The files that set gdb up for a session: a script, and the symbols that no other file has.

mod dwarf;
mod elf;
mod module;
mod symbols;
mod typed;

use super::debuggee::Debuggee;
use crate::Sources;
use crate::source::KernelFiles;
use crate::source::elf::map_elf;
use crate::threads::side_by_side;
use crate::types::Types;
use anyhow::{Context, Result, ensure};
use object::{Object as _, ObjectSection, ObjectSymbol};
use ptslice_decoder::{Block, Object, Step, Trace, values};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use symbols::Symbol;

const SETTINGS: &str = "\
set confirm off
set breakpoint pending off
# The server replays the whole window before it answers.
set remotetimeout 3600
# A cache reads whole lines, of which only a part may be known.
set stack-cache off
set code-cache off
";

/// What was written.
pub struct Setup {
    /// For `gdb -x`.
    pub script: PathBuf,
    /// What the user will miss, or wait for.
    pub notes: Vec<String>,
}

/// Puts together the commands that load symbols.
struct Loader<'a> {
    directory: &'a Path,
    symbols: Vec<Symbol<'a>>,
    commands: String,
    /// The modules and programs whose own files are loaded. The core kernel is `None`.
    loaded: FxHashSet<Option<&'a str>>,
}

impl Debuggee<'_> {
    /// Writes the files into `directory`. `server` is a shell command that serves this window.
    pub fn set_up(
        &self,
        directory: &Path,
        server: &str,
        sources: &mut Sources<'_>,
    ) -> Result<Setup> {
        let (trace, ran) = (&self.recording.trace, self.symbols_that_ran());
        let kernel = sources.kernel_files()?.zip(self.read_only.as_ref());
        let kallsyms = String::from_utf8_lossy(values::kallsyms(trace));
        let (types, symbols) = side_by_side(
            || kernel.is_none().then(|| Types::of(trace, None)),
            || symbols::all(&kallsyms, trace, &ran),
        );
        let directory = &*std::path::absolute(directory)?;
        let (commands, loaded) = Default::default();
        let mut loader = Loader { directory, symbols, commands, loaded };
        let mut notes = Vec::new();
        if let Some((files, read_only)) = &kernel {
            loader.load_kernel(files, read_only.slide)?;
            notes.push(format!(
                "gdb reads {}, which is slow the first time",
                files.vmlinux.display()
            ));
        } else {
            notes.push(format!(
                "the kernel's source lines and locals are missing; {}",
                Sources::CURE
            ));
            // Only the compiler can tell those.
            loader.commands += "set print entry-values no\n";
        }
        let mut tried = FxHashSet::default();
        for block in ran.values().filter(|block| tried.insert(block.symbol.module.as_deref())) {
            loader.load_file_of(block, trace, sources)?;
        }

        notes.extend(sources.warnings().filter(|it| !self.warnings.contains(it)).cloned());

        let Loader { mut symbols, mut commands, loaded, .. } = loader;
        symbols.retain(|symbol| !loaded.contains(&symbol.module));
        let mut debug = vec![dwarf::end_of_stack()];
        if let Some(types) = types.transpose()? {
            notes.extend_from_slice(types.warnings());
            debug.extend(typed::describe(&types, &symbols, trace, &ran));
        }
        let write = |name, bytes: &[u8]| write_in(directory, name, bytes);
        // gdb reads names in half the time if it needn't try to demangle them.
        let mangled: Vec<_> = symbols.extract_if(.., |symbol| symbol.is_mangled()).collect();
        let own = quoted(&write("symbols.elf", &elf::write(&symbols, &debug)?)?)?;
        if !mangled.is_empty() {
            let file = write("mangled.elf", &elf::write(&mangled, &[])?)?;
            commands += &format!("add-symbol-file {}\n", quoted(&file)?);
        }
        let python = write("ptslice.py", include_bytes!("ptslice.py"))?;
        // gdb would move a main symbol file as if it were the vmlinux, so all are added ones. Python
        // comes last, because a gdb without it stops there.
        let script = format!(
            "{SETTINGS}exec-file {own}\n{commands}\
             with demangle-style none -- add-symbol-file {own}\ntarget remote | {}\n\
             monitor where\nsource {}\n",
            one_line(server)?,
            python.display()
        );
        Ok(Setup { script: write("ptslice.gdb", script.as_bytes())?, notes })
    }

    /// A block of each, by the symbol's address.
    fn symbols_that_ran(&self) -> BTreeMap<u64, Block> {
        let block = |step: &Step| match step {
            Step::Block(block) => Some((block.symbol_start, block.clone())),
            _ => None,
        };
        self.steps.distinct().iter().filter_map(block).collect()
    }
}

impl<'a> Loader<'a> {
    fn load_kernel(&mut self, files: &KernelFiles, slide: u64) -> Result<()> {
        // With the index that gdb then keeps, later sessions take a quarter of the time and memory.
        self.commands += "with index-cache enabled on -- ";
        self.commands += &format!("add-symbol-file {} -o {slide:#x}\n", quoted(&files.vmlinux)?);
        self.commands += &format!("set $kaslr_offset = {slide:#x}\n");
        if let Some(tree) = &files.tree {
            let tree = quoted(tree)?;
            self.commands += &match files.compiled_in.trim_end_matches('/') {
                "" => format!("directory {tree}\n"),
                from => format!("set substitute-path {} {tree}\n", quote(from)?),
            };
        }
        self.loaded.insert(None);
        Ok(())
    }

    /// Of a module or a program, if it has debug information that gdb can read.
    fn load_file_of(
        &mut self,
        block: &'a Block,
        trace: &Trace,
        sources: &mut Sources<'_>,
    ) -> Result<()> {
        let Some(module) = block.symbol.module.as_deref() else { return Ok(()) };
        let Some(location) = trace.locate(block.view, block.address) else { return Ok(()) };
        let Some(path) = sources.debug_path(&location)? else { return Ok(()) };
        let Ok(file) = map_elf(&path) else { return Ok(()) };
        let (path, place) = match location.object {
            Object::Module { .. } => {
                let copy = module::without_addresses(&file)
                    .with_context(|| format!("{} is refused", path.display()))?;
                let name = format!("module{}.ko", self.loaded.len());
                (write_in(self.directory, &name, &copy)?, self.sections_of(module, &file)?)
            }
            _ => (path, format!(" -o {:#x}", block.address.wrapping_sub(location.address))),
        };
        self.commands += &format!("add-symbol-file {}{place}\n", quoted(&path)?);
        let frames = sources.frames(block.view, block.address)?;
        let source = frames.last().and_then(|frame| sources.path_on_disk(frame));
        if let Some(directory) = source.as_deref().and_then(Path::parent) {
            self.commands += &format!("directory {}\n", quoted(&directory.join("."))?);
        }
        self.loaded.insert(Some(module));
        Ok(())
    }

    /// A module's sections are loaded apart. Any symbol with a name of its own tells where its section is.
    fn sections_of(&self, module: &str, file: &object::File<'_>) -> Result<String> {
        let mut addresses = FxHashMap::<&str, Vec<u64>>::default();
        for symbol in self.symbols.iter().filter(|symbol| symbol.module == Some(module)) {
            addresses.entry(symbol.name).or_default().push(symbol.address);
        }
        let start_of_section = |symbol: object::Symbol<'_, '_>| {
            let &[address] = &addresses.get(symbol.name().ok()?)?[..] else { return None };
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            Some((section.name().ok()?.to_owned(), address.wrapping_sub(symbol.address())))
        };
        let starts: BTreeMap<_, _> = file.symbols().filter_map(start_of_section).collect();
        starts.iter().map(|(name, start)| Ok(format!(" -s {} {start:#x}", quote(name)?))).collect()
    }
}

fn write_in(directory: &Path, name: &str, bytes: &[u8]) -> Result<PathBuf> {
    let path = directory.join(name);
    std::fs::write(&path, bytes).with_context(|| format!("can't write {}", path.display()))?;
    Ok(path)
}

/// A recording can name files, and a line's end in a name would start a command.
fn one_line(text: &str) -> Result<&str> {
    ensure!(!text.contains(char::is_control), "gdb can't be given the name {text:?}; rename it");
    Ok(text)
}

fn quote(text: &str) -> Result<String> {
    Ok(format!("\"{}\"", one_line(text)?.replace('\\', "\\\\").replace('"', "\\\"")))
}

fn quoted(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?;
    quote(
        path.to_str()
            .with_context(|| format!("gdb can't be given the name {path:?}; rename it"))?,
    )
}
