//! User code: each process's address spaces over time, and the files mapped into them.

use super::elf::Image;
use crate::capture::sideband::{Mapping, Timed, UserChange};
use ptslice_perf::bytes::{Bytes, hex};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Each fork and each replaced mapping copies a space, which is quadratic in the size of the file.
const MAX_COPIED: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct UserCode {
    /// The mappings of a space never overlap, so they need no times. A process gets a new space at
    /// an exec, and when it maps an address again.
    /// Space 0 belongs to no known process.
    spaces: Vec<Vec<Region>>,
    /// Each process's spaces, with the time from which they hold.
    history: FxHashMap<u32, Vec<Timed<u32>>>,
    /// How many regions were copied from space to space.
    copied: usize,
    pub files: Vec<UserFile>,
    roots: Vec<PathBuf>,
    /// What a pack holds of each file, or why its maker didn't find the file.
    pub packed: Option<FxHashMap<FileId, Result<PackedFile, String>>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    pub name: String,
    pub build_id: Option<Vec<u8>>,
}

pub(crate) struct PackedFile {
    pub image: Image,
    /// See [`FoundFile::is_guess`].
    pub is_guess: bool,
}

pub(crate) struct CurrentSpace {
    pub id: u32,
    /// When the process gets its next one.
    pub expires: u64,
}

/// A user address in its file.
pub(crate) struct Resolved<'a> {
    pub region: &'a Region,
    pub found: &'a FoundFile,
    /// The address at which it was linked.
    pub linked: u64,
}

#[derive(Clone)]
pub(crate) struct Region {
    pub range: Range<u64>,
    pub file_offset: u64,
    pub file: u32,
}

pub(crate) struct UserFile {
    pub name: String,
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    found: OnceLock<Result<FoundFile, String>>,
}

pub(crate) struct FoundFile {
    pub path: PathBuf,
    pub image: Image,
    /// Whether only its name says that it is the file that ran.
    pub is_guess: bool,
}

impl UserCode {
    pub fn new(changes: &[Timed<UserChange>], roots: Vec<PathBuf>) -> Self {
        let mut code = Self { spaces: vec![Vec::new()], roots, ..Self::default() };
        let mut files = FxHashMap::default();
        for Timed { time, value: change } in changes {
            match change {
                // With no mappings there are gaps, where stale ones would give wrong counts.
                UserChange::Fork { pid, .. } | UserChange::Map { pid, .. }
                    if code.copied > MAX_COPIED =>
                {
                    code.start_space(*pid, *time, Vec::new());
                }
                UserChange::Exec { pid } => code.start_space(*pid, *time, Vec::new()),
                UserChange::Fork { pid, parent } => {
                    let regions = code.spaces[code.space_at(*parent, *time).id as usize].clone();
                    code.start_space(*pid, *time, regions);
                }
                UserChange::Map { pid, mapping } => {
                    let identity = (&mapping.name, &mapping.build_id);
                    let file = *files.entry(identity).or_insert_with(|| code.add_file(mapping));
                    let range = mapping.address..mapping.address.saturating_add(mapping.length);
                    code.map(*pid, *time, Region { range, file_offset: mapping.file_offset, file });
                }
            }
        }
        code
    }

    /// Puts a file into the one space that a raw stream has, moved by `bias`.
    pub fn load(&mut self, path: &Path, image: Image, bias: u64) {
        let file = self.files.len() as u32;
        for segment in image.segments() {
            let start = segment.address.wrapping_add(bias);
            let range = start..start.saturating_add(segment.bytes.len() as u64);
            let region = Region { range, file_offset: segment.file_offset, file };
            self.spaces[0] = with_region(&self.spaces[0], region);
        }
        let found = OnceLock::from(Ok(FoundFile { path: path.into(), image, is_guess: false }));
        let name = path.display().to_string();
        self.files.push(UserFile { name, path: path.into(), build_id: None, found });
    }

    /// A process's space at a time.
    pub fn space_at(&self, pid: u32, time: u64) -> CurrentSpace {
        let Some(spaces) = self.history.get(&pid) else {
            return CurrentSpace { id: 0, expires: u64::MAX };
        };
        let next = spaces.partition_point(|space| space.time <= time).max(1);
        CurrentSpace {
            id: spaces[next - 1].value,
            expires: spaces.get(next).map_or(u64::MAX, |space| space.time),
        }
    }

    pub fn region(&self, space: u32, address: u64) -> Option<&Region> {
        let regions = self.spaces.get(space as usize)?;
        let before = &regions[..regions.partition_point(|region| region.range.start <= address)];
        before.last().filter(|region| region.range.contains(&address))
    }

    /// The file of a region, or why it can't be used.
    pub fn open(&self, region: &Region) -> Result<&FoundFile, &str> {
        let file = &self.files[region.file as usize];
        file.found.get_or_init(|| self.search(file)).as_ref().map_err(String::as_str)
    }

    pub fn resolve(&self, space: u32, address: u64) -> Option<Resolved<'_>> {
        let region = self.region(space, address)?;
        let found = self.open(region).ok()?;
        let offset = (address - region.range.start).wrapping_add(region.file_offset);
        Some(Resolved { region, found, linked: found.image.address_of_offset(offset)? })
    }

    /// What to tell about the files that were needed so far.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.copied > MAX_COPIED {
            let cause = "the processes' mappings change too often to follow";
            warnings.push(format!("{cause}, so later user code is unknown"));
        }
        for file in &self.files {
            match file.outcome() {
                Some(Ok(found)) if found.is_guess => warnings.push(format!(
                    "the recording has no build id for {}; this machine's file is taken to be the same",
                    file.name
                )),
                Some(Err(reason)) => warnings.push(reason.clone()),
                _ => {}
            }
        }
        warnings
    }

    fn search(&self, file: &UserFile) -> Result<FoundFile, String> {
        let Some(packed) = &self.packed else { return self.search_disk(file) };
        match packed.get(&FileId { name: file.name.clone(), build_id: file.build_id.clone() }) {
            Some(Ok(PackedFile { image, is_guess })) => {
                let path = match self.roots.first() {
                    Some(root) => file.path_under(root),
                    // Debug information may come from this machine's file only if it can be checked.
                    None if file.build_id.is_some() => file.path.clone(),
                    None => PathBuf::new(),
                };
                Ok(FoundFile { path, image: image.clone(), is_guess: *is_guess })
            }
            _ if !self.roots.is_empty() => self.search_disk(file),
            Some(Err(problem)) => Err(problem.clone()),
            None => Err(format!("the pack has no code of {}", file.name)),
        }
    }

    fn search_disk(&self, file: &UserFile) -> Result<FoundFile, String> {
        let mut paths: Vec<_> = self.roots.iter().map(|root| file.path_under(root)).collect();
        paths.extend(file.build_id.as_deref().into_iter().flat_map(in_perf_cache));
        let saved_copies = paths.len();
        if file.path.is_absolute() && (self.roots.is_empty() || file.build_id.is_some()) {
            paths.push(file.path.clone());
        }
        let mut refusal = None;
        for (index, path) in paths.into_iter().enumerate() {
            let Ok(bytes) = Bytes::map(&path) else { continue };
            let image = match Image::parse(bytes.clone()) {
                Some(image) => image,
                None if file.name.starts_with('[') && file.build_id.is_none() => Image::flat(bytes),
                None => continue,
            };
            if let Some(recorded) = &file.build_id
                && !image.has_build_id(recorded)
            {
                let (path, recorded) = (path.display(), hex(recorded));
                refusal.get_or_insert(format!("{path} is refused: its build id is not {recorded}"));
                continue;
            }
            let is_guess = index >= saved_copies && file.build_id.is_none();
            return Ok(FoundFile { path, image, is_guess });
        }
        let cause = refusal.unwrap_or_else(|| format!("the code of {} was not found", file.name));
        Err(format!("{cause}; name a directory that has the recorded file with --symfs"))
    }

    fn add_file(&mut self, mapping: &Mapping) -> u32 {
        let name = String::from_utf8_lossy(&mapping.name).into_owned();
        #[cfg(unix)]
        let path =
            <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&mapping.name).into();
        #[cfg(not(unix))]
        let path = name.clone().into();
        let build_id = mapping.build_id.clone();
        self.files.push(UserFile { name, path, build_id, found: OnceLock::new() });
        self.files.len() as u32 - 1
    }

    fn start_space(&mut self, pid: u32, time: u64, regions: Vec<Region>) {
        self.history.entry(pid).or_default().push(Timed { time, value: self.spaces.len() as u32 });
        self.copied += regions.len();
        self.spaces.push(regions);
    }

    fn map(&mut self, pid: u32, time: u64, region: Region) {
        let space = self.space_at(pid, time).id as usize;
        let regions = &mut self.spaces[space];
        let place = regions.partition_point(|old| old.range.end <= region.range.start);
        match regions.get(place).filter(|old| old.range.start < region.range.end) {
            None if space != 0 => {
                // Inserting shifts the later regions, which counts a little towards the limit.
                self.copied += (regions.len() - place) / 64;
                regions.insert(place, region);
            }
            // A JIT compiler maps the same pages again each time that it makes them executable.
            Some(old) if old.file == region.file && old.holds(&region) => {}
            _ => {
                let regions = with_region(regions, region);
                self.start_space(pid, time, regions);
            }
        }
    }
}

impl UserFile {
    fn path_under(&self, root: &Path) -> PathBuf {
        root.join(self.path.strip_prefix("/").unwrap_or(&self.path))
    }

    /// How the search for it went, if it was needed.
    pub fn outcome(&self) -> Option<&Result<FoundFile, String>> {
        self.found.get()
    }
}

impl Region {
    fn holds(&self, other: &Self) -> bool {
        let base = |region: &Self| region.range.start.wrapping_sub(region.file_offset);
        base(self) == base(other)
            && self.range.start <= other.range.start
            && other.range.end <= self.range.end
    }
}

/// `regions` with `new` laid over them.
fn with_region(regions: &[Region], new: Region) -> Vec<Region> {
    let part = |old: &Region, range: Range<u64>| {
        let file_offset = old.file_offset.wrapping_add(range.start - old.range.start);
        (!range.is_empty()).then_some(Region { range, file_offset, file: old.file })
    };
    let below =
        regions.iter().filter_map(|r| part(r, r.range.start..r.range.end.min(new.range.start)));
    let above =
        regions.iter().filter_map(|r| part(r, r.range.start.max(new.range.end)..r.range.end));
    below.chain([new.clone()]).chain(above).collect()
}

/// Where `perf record` keeps copies of the files that ran.
fn in_perf_cache(build_id: &[u8]) -> Vec<PathBuf> {
    let Some((home, (first, rest))) = std::env::home_dir().zip(build_id.split_at_checked(1)) else {
        return Vec::new();
    };
    let directory = home.join(".debug/.build-id").join(hex(first)).join(hex(rest));
    vec![directory.join("elf"), directory.join("vdso")]
}
