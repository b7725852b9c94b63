//! The files that a guest boots with: this program, its libraries, and the modules that reach the host.
//!
//! QEMU can't save a guest that has a share mounted. With these, the guest's init can run before that.

use crate::kernel::{Kernel, modules::Modules};
use crate::protocol::{Link, MODULE_PROGRAMS, boot};
use crate::settings::Settings;
use crate::stamp::Stamp;
use anyhow::{Context, Result};
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, U16, U64};
use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const OWN_FILE: &str = "/proc/self/exe";

const FILE: u32 = 0o100_755;
const DIRECTORY: u32 = 0o040_755;
const LINK: u32 = 0o120_777;

/// These change whenever the guest's init would.
pub fn program_stamps() -> Vec<Option<Stamp>> {
    let files = [PathBuf::from(OWN_FILE)].into_iter().chain(libraries());
    files.map(|path| Stamp::of(&path)).collect()
}

pub fn program() -> Result<PathBuf> {
    std::env::current_exe().context("can't find this program's file")
}

/// They put the kernel's modules, and the programs that load them, where the kernel and people look.
pub fn links(kernel: &Kernel) -> Result<Vec<Link>> {
    let Some(modules) = &kernel.modules else { return Ok(Vec::new()) };
    let (modules, program) = (fs::canonicalize(modules)?, program()?);
    let link = |place: PathBuf, target: &Path| Link { place: place.into(), target: target.into() };
    let programs = resolved(Path::new("/sbin"));
    let mut links = Vec::from(MODULE_PROGRAMS.map(|name| link(programs.join(name), &program)));
    let place = resolved(Path::new("/lib/modules")).join(&kernel.release);
    if resolved(&place) != modules {
        links.push(link(place, &modules));
    }
    Ok(links)
}

/// The path without links, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolved(parent).join(name),
        None => path.into(),
    })
}

pub fn write(path: &Path, kernel: &Kernel, settings: &Settings, links: &[Link]) -> Result<()> {
    let mut archive = Archive { out: BufWriter::new(File::create(path)?), made: BTreeSet::new() };
    let program = without_symbols(Path::new(OWN_FILE)).context("can't read this program's file")?;
    archive.add(Path::new(boot::INIT), FILE, &program)?;
    for library in libraries() {
        let bytes = fs::read(&library);
        let bytes = bytes.with_context(|| format!("can't read {}", library.display()))?;
        let place = Path::new(boot::LIBRARIES).join(library.file_name().unwrap_or_default());
        archive.add(&place, FILE, &bytes)?;
        // The kernel looks for ld.so by its whole path.
        archive.add(&library, LINK, place.as_os_str().as_encoded_bytes())?;
    }
    if let Some(directory) = &kernel.modules {
        for (index, module) in Modules::in_directory(directory).for_boot()?.iter().enumerate() {
            let name = format!("{index:03}-{}", module.name);
            archive.add(&Path::new(boot::MODULES).join(name), FILE, &module.bytes)?;
        }
    }
    archive.add(Path::new(boot::LINKS), FILE, &postcard::to_stdvec(links)?)?;
    if settings.is_steady {
        archive.add(Path::new(boot::IS_STEADY), FILE, &[])?;
    }
    if !settings.fresh_boot {
        archive.add(Path::new(boot::WILL_BE_SAVED), FILE, &[])?;
    }
    Ok(cpio::newc::trailer(archive.out)?.flush()?)
}

struct Archive {
    out: BufWriter<File>,
    made: BTreeSet<PathBuf>,
}

impl Archive {
    /// Adds the directories that lead to `path` too.
    fn add(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if self.made.insert(path.into()) {
            self.add(parent, DIRECTORY, &[])?;
            let entry = cpio::NewcBuilder::new(&path.to_string_lossy()).mode(mode);
            let mut file = entry.write(&mut self.out, bytes.len().try_into()?);
            file.write_all(bytes)?;
            file.finish()?;
        }
        Ok(())
    }
}

/// The part of a program that is loaded. Debug information could outgrow the guest's memory.
fn without_symbols(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let cached = ReadCache::new(&file);
    let mut header = *FileHeader64::<LittleEndian>::parse(&cached)?;
    let segments = header.program_headers(LittleEndian, &cached)?.iter();
    let ends = segments.map(|part| part.p_offset(LittleEndian) + part.p_filesz(LittleEndian));
    let mut bytes = vec![0; ends.max().context("it has no segments")? as usize];
    file.read_exact_at(&mut bytes, 0)?;
    header.e_shoff = U64::default();
    (header.e_shnum, header.e_shstrndx) = (U16::default(), Default::default());
    bytes[..size_of_val(&header)].copy_from_slice(object::bytes_of(&header));
    Ok(bytes)
}

/// The shared objects that this process has loaded, ld.so among them, by the names that found them.
#[allow(unsafe_code)]
fn libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: libc passes an object whose name is a C string, and the pointer that we gave it.
        let (name, all) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *all.cast::<Vec<PathBuf>>()) };
        // The program itself has no name here, and the vDSO has no path.
        if name.to_bytes().contains(&b'/') {
            all.push(OsStr::from_bytes(name.to_bytes()).into());
        }
        0
    }
    let mut all = Vec::new();
    // SAFETY: `note` takes the pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}
