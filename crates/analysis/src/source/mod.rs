//! From an address that ran to its source line, through debug information or a pack's own lines.

mod dwarf;
pub(crate) mod elf;
mod frame;
mod idle;
mod search;
mod stored;
mod text;
mod units;

pub use frame::Frame;
pub(crate) use units::Reader;

use anyhow::{Context, Result, bail};
use dwarf::DebugFile;
use ptslice_decoder::{Location, Object, Trace, View};
use rustc_hash::FxHashMap;
use search::Search;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use stored::Stored;
use text::Texts;

/// Where to look for debug information and source files, beside the usual places.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SourceSearch {
    /// The kernel's image with debug information. It is an error if that isn't the traced build.
    pub vmlinux: Option<PathBuf>,
    /// Directories laid out like /usr/lib/debug, or modules' build directories.
    pub debug_dirs: Vec<PathBuf>,
    /// Source trees that are no longer where they were compiled.
    pub source_dirs: Vec<PathBuf>,
    /// Where `ptslice vm setup --source` keeps a directory for each kernel.
    pub fetched: Option<PathBuf>,
}

/// What a debugger needs to show the traced kernel's source.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelFiles {
    pub vmlinux: PathBuf,
    /// What the debug information's paths start with. Unless it is empty, it ends with a slash.
    pub compiled_in: String,
    /// Where the source files are now.
    pub tree: Option<PathBuf>,
}

/// Opens each file of debug information when it is first needed.
pub struct Sources<'a> {
    trace: &'a Trace,
    search: Search,
    stored: Stored,
    files: FxHashMap<Object, Option<DebugFile>>,
    known: FxHashMap<(View, u64), Rc<[Frame]>>,
    texts: Texts,
    /// Where the kernel's tree was compiled, with a slash at the end.
    kernel_root: String,
    warnings: Vec<String>,
}

impl<'a> Sources<'a> {
    /// How to get the debug information that is missing, for the end of a message.
    #[doc(hidden)]
    pub const CURE: &'static str = "for the stock kernel of the guest run `ptslice vm setup \
        --source`; for another, name its debug information with --vmlinux";

    /// Fails if a directory that was named can't be read.
    pub fn new(trace: &'a Trace, search: &SourceSearch) -> Result<Self> {
        for directory in search.debug_dirs.iter().chain(&search.source_dirs) {
            std::fs::read_dir(directory)
                .with_context(|| format!("can't read the directory {}", directory.display()))?;
        }
        Ok(Self {
            trace,
            search: Search::new(&trace.origin(), search),
            stored: Stored::of(trace)?,
            files: FxHashMap::default(),
            known: FxHashMap::default(),
            texts: Texts::new(search.source_dirs.clone()),
            kernel_root: String::new(),
            warnings: Vec::new(),
        })
    }

    /// The innermost inlined function first, the symbol's own last; none without debug information.
    /// It fails only if the vmlinux that the user named is unfit.
    pub fn frames(&mut self, view: View, address: u64) -> Result<Rc<[Frame]>> {
        if let Some(frames) = self.known.get(&(view, address)) {
            return Ok(frames.clone());
        }
        let frames: Rc<[Frame]> = match self.trace.locate(view, address) {
            Some(location) => self.look_up(&location)?.into(),
            None => Rc::default(),
        };
        self.known.insert((view, address), frames.clone());
        Ok(frames)
    }

    /// The text of a frame's line, if its file is at hand.
    pub fn text(&mut self, frame: &Frame) -> Option<&str> {
        self.stored.text(frame).or_else(|| self.texts.line(frame))
    }

    /// Where a frame's file is on this machine.
    pub(crate) fn path_on_disk(&mut self, frame: &Frame) -> Option<PathBuf> {
        self.texts.path(frame)
    }

    /// The lines that have code, but none in the functions that `ran`. They are those of the wanted
    /// paths, in the kernel, modules and programs that these functions belong to.
    #[doc(hidden)]
    pub fn idle_lines(
        &mut self,
        ran: &[(View, Range<u64>)],
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(Frame, Vec<u32>)>> {
        let mut by_object = FxHashMap::<Object, Vec<Range<u64>>>::default();
        for (view, code) in ran {
            let Some(location) = self.trace.locate(*view, code.start) else { continue };
            self.open_once(&location)?;
            let file = self.files[&location.object].as_ref();
            if let Some(start) = file.and_then(|file| self.linked(file, &location)) {
                let end = start.saturating_add(code.end - code.start);
                by_object.entry(location.object).or_default().push(start..end);
            }
        }
        let mut files = BTreeMap::new();
        for (object, mut ran) in by_object {
            let Some(file) = &self.files[&object] else { continue };
            ran.sort_by_key(|code| code.start);
            idle::add_lines(&file.dwarf(), &ran, is_wanted, &mut files)
                .map_err(|error| anyhow::anyhow!("a table of source lines is damaged: {error}"))?;
        }
        let idle = files.into_iter().map(|(path, lines): (String, idle::Lines)| {
            let file = path.strip_prefix(&self.kernel_root).unwrap_or(&path).into();
            let lines = lines.into_iter().filter(|&(_, has_run)| !has_run).map(|(line, _)| line);
            let mut lines: Vec<_> = lines.collect();
            lines.sort_unstable();
            (Frame { function: None, file, path, line: 0 }, lines)
        });
        Ok(idle.collect())
    }

    /// `None` if the kernel's debug information isn't found.
    #[doc(hidden)]
    pub fn kernel_files(&mut self) -> Result<Option<KernelFiles>> {
        let Some(kernel) = self.trace.locate_kernel() else { return Ok(None) };
        let Some(vmlinux) = self.debug_path(&kernel)? else { return Ok(None) };
        let (compiled_in, tree) = (self.kernel_root.clone(), self.texts.kernel_tree());
        Ok(Some(KernelFiles { vmlinux, compiled_in, tree }))
    }

    /// The file of debug information for a place. A module's may be compressed with zstd.
    #[doc(hidden)]
    pub fn debug_path(&mut self, location: &Location) -> Result<Option<PathBuf>> {
        self.open_once(location)?;
        Ok(self.files[&location.object].as_ref().map(|file| file.path.clone()))
    }

    /// What was refused or may be stale. Ask after the last look-up.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(&self.texts.warnings)
    }

    /// What a pack carries so that these instructions have their lines anywhere.
    #[doc(hidden)]
    pub fn for_pack(&mut self, locations: &[Location]) -> Result<Vec<u8>> {
        let mut stored = Stored::default();
        for location in locations {
            let frames = self.look_up(location)?;
            frames.iter().for_each(|frame| stored.add_text(frame, self.text(frame)));
            stored.add(location, frames);
        }
        stored.to_bytes()
    }

    /// The debug information of the file that a place lies in.
    pub(crate) fn dwarf(&mut self, location: &Location) -> Result<Option<gimli::Dwarf<Reader>>> {
        self.open_once(location)?;
        Ok(self.files[&location.object].as_ref().map(DebugFile::dwarf))
    }

    fn open_once(&mut self, location: &Location) -> Result<()> {
        if self.files.contains_key(&location.object) {
            return Ok(());
        }
        // A module's file and its text are found through the kernel's.
        if matches!(location.object, Object::Module { .. })
            && let Some(kernel) = self.trace.locate_kernel()
            && search::build_id(&kernel.object).is_some()
        {
            self.open_once(&kernel)?;
        }
        let file = self.open(location)?;
        self.files.insert(location.object.clone(), file);
        Ok(())
    }

    fn look_up(&mut self, location: &Location) -> Result<Vec<Frame>> {
        if let Some(frames) = self.stored.frames(location) {
            return Ok(frames);
        }
        self.open_once(location)?;
        let Some(file) = &self.files[&location.object] else { return Ok(Vec::new()) };
        let Some(address) = self.linked(file, location) else { return Ok(Vec::new()) };
        let mut frames = file.frames(address);
        for frame in &mut frames {
            if let Some(short) = frame.path.strip_prefix(&self.kernel_root) {
                frame.file = short.into();
            }
            self.texts.note_build(frame, file.built);
            if matches!(location.object, Object::File { .. }) {
                self.texts.note_program(frame);
            }
        }
        Ok(frames)
    }

    /// The address in the file. A module's sections are loaded apart, so only symbols can tell.
    fn linked(&self, file: &DebugFile, location: &Location) -> Option<u64> {
        match location.object {
            Object::Kernel { text, .. } => {
                Some(location.address.wrapping_sub(text).wrapping_add(file.text?))
            }
            Object::Module { .. } => {
                let symbol = self.trace.symbol(View::default(), location.address)?;
                Some(file.address_of(symbol.name)?.wrapping_add(symbol.offset))
            }
            _ => Some(location.address),
        }
    }

    fn open(&mut self, location: &Location) -> Result<Option<DebugFile>> {
        let is_kernel = matches!(location.object, Object::Kernel { .. });
        let mut refusal = None;
        for path in self.search.candidates(&location.object) {
            let is_named = is_kernel && self.search.is_named(&path);
            if !is_named && !path.is_file() {
                continue;
            }
            match self.open_if_fit(&path, location) {
                Ok(Some(file)) => {
                    if is_kernel {
                        self.kernel_root = file.kernel_root().unwrap_or_default();
                        self.search.look_beside(&path);
                        self.texts.look_beside(&path);
                        let release = self.trace.origin().kernel;
                        release.iter().for_each(|release| self.texts.check_versions(release));
                    }
                    return Ok(Some(file));
                }
                Ok(None) if is_named => self.warnings.push(format!(
                    "{} has no debug information; build the kernel with CONFIG_DEBUG_INFO",
                    path.display()
                )),
                Ok(None) => {}
                Err(error) if is_named => bail!("{} is refused: {error:#}", path.display()),
                Err(error) => {
                    refusal.get_or_insert(format!("{} is refused: {error:#}", path.display()));
                }
            }
        }
        self.warnings.extend(refusal);
        Ok(None)
    }

    fn open_if_fit(&mut self, path: &Path, location: &Location) -> Result<Option<DebugFile>> {
        let build_id = search::build_id(&location.object);
        let Some(file) = DebugFile::open(path, build_id, &self.search)? else { return Ok(None) };
        if build_id.is_some() || matches!(location.object, Object::File { .. }) {
            return Ok(Some(file));
        }
        let symbol = self.trace.symbol(View::default(), location.address);
        let start =
            symbol.and_then(|symbol| file.address_of(symbol.name)?.checked_add(symbol.offset));
        if start.is_none() || start != self.linked(&file, location) {
            bail!("its symbols are not those of the code that was traced");
        }
        self.warnings.push(format!(
            "the recording has no build id to check {} against; it is taken to be the file that ran",
            path.display()
        ));
        Ok(Some(file))
    }
}
