//! User code: each process's address spaces over time, and the files mapped into them.

use super::elf::Image;
use crate::capture::sideband::{Mapping, UserChange};
use ptslice_perf::bytes::{Bytes, hex};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Each fork and each replaced mapping copies a space, which is quadratic in the size of the file.
const MAX_COPIED: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct UserCode {
    /// A space holds mappings that never overlap, so it needs no time: it gives way to a new one
    /// at an exec, and when an address is used again. Space 0 belongs to no known process.
    spaces: Vec<Vec<Region>>,
    /// Each process's spaces, with the time from which they hold.
    history: FxHashMap<u32, Vec<(u64, u32)>>,
    /// How many regions were copied from space to space.
    copied: usize,
    pub files: Vec<UserFile>,
    roots: Vec<PathBuf>,
    /// What a pack holds, by name and build id.
    pub packed: Option<FxHashMap<NameAndBuild, Packed>>,
}

type NameAndBuild = (String, Option<Vec<u8>>);

/// A file's code and whether it was a guess, or why it was not found.
type Packed = Result<(Image, bool), String>;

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
    found: OnceLock<Result<Found, String>>,
}

pub(crate) struct Found {
    pub path: PathBuf,
    pub image: Image,
    /// Whether only its name says that it is the file that ran.
    pub is_guess: bool,
}

impl UserCode {
    pub fn new(changes: &[(u64, UserChange)], roots: Vec<PathBuf>) -> Self {
        let mut code = Self { spaces: vec![Vec::new()], roots, ..Self::default() };
        let mut files = FxHashMap::default();
        for (time, change) in changes {
            match change {
                // With no mappings there are gaps, where stale ones would give wrong counts.
                UserChange::Fork { pid, .. } | UserChange::Map { pid, .. }
                    if code.copied > MAX_COPIED =>
                {
                    code.start_space(*pid, *time, Vec::new());
                }
                UserChange::Exec { pid } => code.start_space(*pid, *time, Vec::new()),
                UserChange::Fork { pid, parent } => {
                    let regions = code.spaces[code.space_at(*parent, *time).0 as usize].clone();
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
        let found = OnceLock::from(Ok(Found { path: path.into(), image, is_guess: false }));
        let name = path.display().to_string();
        self.files.push(UserFile { name, path: path.into(), build_id: None, found });
    }

    /// A process's space at a time, and until when it holds.
    pub fn space_at(&self, pid: u32, time: u64) -> (u32, u64) {
        let Some(spaces) = self.history.get(&pid) else { return (0, u64::MAX) };
        let next = spaces.partition_point(|space| space.0 <= time).max(1);
        (spaces[next - 1].1, spaces.get(next).map_or(u64::MAX, |space| space.0))
    }

    pub fn region(&self, space: u32, address: u64) -> Option<&Region> {
        let regions = self.spaces.get(space as usize)?;
        let before = &regions[..regions.partition_point(|region| region.range.start <= address)];
        before.last().filter(|region| region.range.contains(&address))
    }

    /// The file of a region, or why it can't be used.
    pub fn open(&self, region: &Region) -> Result<&Found, &str> {
        let file = &self.files[region.file as usize];
        file.found.get_or_init(|| self.search(file)).as_ref().map_err(String::as_str)
    }

    /// The file at an address, and the address at which it was linked.
    pub fn resolve(&self, space: u32, address: u64) -> Option<(&Region, &Found, u64)> {
        let region = self.region(space, address)?;
        let found = self.open(region).ok()?;
        let offset = (address - region.range.start).wrapping_add(region.file_offset);
        Some((region, found, found.image.address_of_offset(offset)?))
    }

    /// What to tell about the files that were needed so far.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let gave_up = (self.copied > MAX_COPIED).then(|| {
            "the processes' mappings change too often to follow, so later user code is unknown"
                .into()
        });
        gave_up.into_iter().chain(self.files.iter().filter_map(|file| match file.found.get()? {
            Ok(found) if found.is_guess => Some(format!(
                "the recording has no build id for {}; this machine's file is taken to be the same",
                file.name
            )),
            Ok(_) => None,
            Err(reason) => Some(reason.clone()),
        }))
    }

    fn search(&self, file: &UserFile) -> Result<Found, String> {
        let relative = file.path.strip_prefix("/").unwrap_or(&file.path);
        let packed =
            self.packed.as_ref().map(|all| all.get(&(file.name.clone(), file.build_id.clone())));
        match packed {
            Some(Some(Ok((image, is_guess)))) => {
                // Debug information may come from this machine's file only if it can be checked.
                let own = file.build_id.is_some().then(|| file.path.clone());
                let path = self.roots.first().map(|root| root.join(relative)).or(own);
                return Ok(Found {
                    path: path.unwrap_or_default(),
                    image: image.clone(),
                    is_guess: *is_guess,
                });
            }
            Some(missing) if self.roots.is_empty() => {
                let problem = missing.and_then(|missing| missing.as_ref().err().cloned());
                return Err(
                    problem.unwrap_or_else(|| format!("the pack has no code of {}", file.name))
                );
            }
            _ => {}
        }
        let saved = self.roots.iter().map(|root| (root.join(relative), false));
        let cached = file.build_id.as_deref().into_iter().flat_map(in_perf_cache);
        let may_use_own =
            file.path.is_absolute() && (self.roots.is_empty() || file.build_id.is_some());
        let own = may_use_own.then(|| (file.path.clone(), file.build_id.is_none()));
        let mut refusal = None;
        for (path, is_guess) in saved.chain(cached.map(|path| (path, false))).chain(own) {
            let Ok(bytes) = Bytes::map(&path) else { continue };
            let is_flat = file.name.starts_with('[') && file.build_id.is_none();
            let image = Image::parse(bytes.clone()).or(is_flat.then(|| Image::flat(bytes)));
            let Some(image) = image else { continue };
            match &file.build_id {
                Some(recorded) if !super::same_build(recorded, image.build_id()) => {
                    let (path, recorded) = (path.display(), hex(recorded));
                    refusal.get_or_insert(format!(
                        "{path} is refused: its build id is not {recorded}"
                    ));
                }
                _ => return Ok(Found { path, image, is_guess }),
            }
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
        self.history.entry(pid).or_default().push((time, self.spaces.len() as u32));
        self.copied += regions.len();
        self.spaces.push(regions);
    }

    fn map(&mut self, pid: u32, time: u64, region: Region) {
        let space = self.space_at(pid, time).0 as usize;
        let regions = &mut self.spaces[space];
        let place = regions.partition_point(|old| old.range.end <= region.range.start);
        match regions.get(place).filter(|old| old.range.start < region.range.end) {
            None if space != 0 => {
                // Moving regions up is cheap, but not free.
                self.copied += (regions.len() - place) / 64;
                regions.insert(place, region);
            }
            // A compiler that flips its pages between writable and executable repeats itself.
            Some(old) if old.file == region.file && old.holds(&region) => {}
            _ => {
                let regions = with_region(regions, region);
                self.start_space(pid, time, regions);
            }
        }
    }
}

impl UserFile {
    /// How the search for it went, if it was needed.
    pub fn outcome(&self) -> Option<&Result<Found, String>> {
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
