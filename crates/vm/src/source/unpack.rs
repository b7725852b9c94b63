//! Taking what is needed out of a kernel's packages.

use super::archive::{self, for_each_file};
use super::build::{Build, build_id};
use super::files::NamedFiles;
use crate::debian::apt::progress;
use crate::kernel::modules;
use anyhow::{Context, Result, ensure};
use indicatif::{DecimalBytes, ProgressBar};
use object::ReadCache;
use ptslice_text::counted;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub const VMLINUX: &str = "vmlinux";
/// It tells the views that the directory is a kernel's tree, and of which version.
const MAKEFILE: &str = "Makefile";

/// What was kept.
#[derive(Default)]
pub struct Summary {
    modules: u64,
    source_files: u64,
    bytes: u64,
}

struct Draft<'a> {
    build: &'a Build,
    directory: &'a Path,
    named: NamedFiles,
    summary: Summary,
}

/// Fills `directory` from the packages in `downloads`.
pub fn all(build: &Build, downloads: &Path, directory: &Path) -> Result<Summary> {
    let [debug, source, headers] = build.packages().map(|name| file_of(&name, downloads));
    let mut draft =
        Draft { build, directory, named: Default::default(), summary: Default::default() };
    draft.named.add(MAKEFILE.as_ref());
    draft.take_debug_information(&debug?)?;
    draft.take_source(&source?)?;
    draft.take_generated_headers(&headers?)?;
    // gdb warns of each source file that is newer than the program.
    File::open(directory.join(VMLINUX))?.set_modified(SystemTime::now())?;
    Ok(draft.summary)
}

/// apt names it NAME_VERSION_ARCHITECTURE.deb.
fn file_of(package: &str, downloads: &Path) -> Result<PathBuf> {
    let names = ptslice_system::procfs::names_in(downloads);
    let name = names.iter().find(|name| name.split('_').next() == Some(package));
    Ok(downloads.join(name.with_context(|| format!("apt did not fetch {package}"))?))
}

impl Draft<'_> {
    fn take_debug_information(&mut self, package: &Path) -> Result<()> {
        log::info!("unpacking the debug information");
        let bar = progress("unpacking", archive::size_of_package(package).unwrap_or(0));
        let release = &self.build.release;
        let installed = format!("usr/lib/debug/lib/modules/{release}/");
        for_each_file(archive::of_package(package), &bar, |path, bytes| {
            match path.strip_prefix(&installed) {
                Some(VMLINUX) => self.write(VMLINUX, bytes),
                Some(path) if path.ends_with(".ko") && !modules::is_hardware(path) => {
                    self.take_module(path, bytes)
                }
                _ => Ok(()),
            }
        })?;
        let package = self.build.debug_package();
        let vmlinux = File::open(self.directory.join(VMLINUX));
        let vmlinux = ReadCache::new(vmlinux.with_context(|| format!("{package} has no vmlinux"))?);
        let (found, wanted) = (build_id(&vmlinux).unwrap_or("none".into()), &self.build.id);
        ensure!(
            found == *wanted,
            "{package} is of another build: its build id is {found}, and the kernel's is {wanted}. \
             `ptslice vm setup --update --source` fetches both anew."
        );
        self.named.add_those_of(&vmlinux).context("the line tables of its vmlinux are damaged")
    }

    /// It is compressed, since a view opens only a few of the hundreds.
    fn take_module(&mut self, path: &str, bytes: &mut dyn Read) -> Result<()> {
        let mut module = Vec::new();
        bytes.read_to_end(&mut module)?;
        let Some(id) = build_id(&*module) else { return Ok(()) };
        self.named.add_those_of(&*module)?;
        let packed = zstd::bulk::compress(&module, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        self.summary.modules += 1;
        self.write(&format!("modules/{}-{id}.ko.zst", modules::name_of(path)), &mut &*packed)
    }

    /// The package holds a tarball, whose one directory is the tree.
    fn take_source(&mut self, package: &Path) -> Result<()> {
        log::info!("unpacking the source files");
        let name = format!("usr/src/{}.tar.xz", self.build.source_package());
        let tarball = self.directory.with_extension("tar.xz");
        for_each_file(archive::of_package(package), &ProgressBar::hidden(), |path, bytes| {
            if path == name {
                io::copy(bytes, &mut File::create(&tarball)?)?;
            }
            Ok(())
        })?;
        ensure!(tarball.exists(), "{} has no {name}", self.build.source_package());
        let bar = progress("unpacking", archive::size_of_tarball(&tarball).unwrap_or(0));
        for_each_file(archive::of_tarball(&tarball), &bar, |path, bytes| {
            self.take_if_named(path.split_once('/').unwrap_or_default().1, bytes)
        })?;
        ensure!(self.summary.source_files > 1, "{name} has none of the kernel's source files");
        Ok(())
    }

    fn take_generated_headers(&mut self, package: &Path) -> Result<()> {
        let tree = format!("usr/src/{}/", self.build.headers_package());
        for_each_file(
            archive::of_package(package),
            &ProgressBar::hidden(),
            |path, bytes| match path.strip_prefix(&tree) {
                Some(path) if path.contains("/generated/") => self.take_if_named(path, bytes),
                _ => Ok(()),
            },
        )
    }

    fn take_if_named(&mut self, path: &str, bytes: &mut dyn Read) -> Result<()> {
        if self.named.contains(path) {
            self.write(path, bytes)?;
            self.summary.source_files += 1;
        }
        Ok(())
    }

    fn write(&mut self, name: &str, bytes: &mut dyn Read) -> Result<()> {
        let path = self.directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.directory))?;
        self.summary.bytes += io::copy(bytes, &mut File::create(path)?)?;
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modules = counted(self.modules, "module");
        let files = counted(self.source_files, "source file");
        write!(f, "{}: vmlinux, {modules} and {files}", DecimalBytes(self.bytes))
    }
}
