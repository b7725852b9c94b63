//! A kernel's modules: where they are, what each needs, and the aliases by which the kernel asks.
//!
//! Neither a build tree nor a package has depmod's files, and the host may have no depmod.

use super::config::BOOT_DRIVERS;
use crate::stamp::Stamp;
use anyhow::{Context, Result};
use object::{Object, ObjectSection};
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

const ALIASES: &str = "modules.alias";

pub struct Module {
    pub name: String,
    pub bytes: Vec<u8>,
}

pub struct Modules {
    directory: PathBuf,
    /// From each module's name to its line of modules.order, without the suffix.
    stems: BTreeMap<String, String>,
}

impl Modules {
    pub fn in_directory(directory: &Path) -> Self {
        let paths = match fs::read_to_string(directory.join("modules.order")) {
            Ok(order) => order.lines().map(Into::into).collect(),
            Err(_) => files_below(directory, "kernel"),
        };
        let stem =
            |path: &String| Some(path.rsplit_once(".ko").or(path.rsplit_once(".o"))?.0.to_owned());
        let stems = paths.iter().filter_map(stem).map(|stem| (name_of(&stem), stem)).collect();
        Self { directory: directory.into(), stems }
    }

    /// Changes whenever one of these is built again, or a driver for the boot becomes a module.
    pub fn boot_stamps<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<Option<Stamp>> {
        let drivers = BOOT_DRIVERS.iter().map(|driver| driver.module);
        drivers.chain(names).map(|name| Stamp::of(&self.file_of(name)?)).collect()
    }

    /// What the guest must load to reach the host's files, in order.
    pub fn for_boot(&self) -> Result<Vec<Module>> {
        let mut found = Vec::new();
        for driver in BOOT_DRIVERS {
            if self.stems.contains_key(driver.module) {
                self.gather(driver.module, &|_| false, &mut found)?;
            }
        }
        Ok(found)
    }

    /// Adds the module to `found`, after those that it depends on.
    pub fn gather(
        &self,
        name: &str,
        is_loaded: &dyn Fn(&str) -> bool,
        found: &mut Vec<Module>,
    ) -> Result<()> {
        if is_loaded(name) || found.iter().any(|module| module.name == name) {
            return Ok(());
        }
        let bytes = self.read(name)?;
        // A module that is being gathered counts as loaded, so that a cycle ends.
        let is_loaded = |other: &str| other == name || is_loaded(other);
        for needed in fields(&bytes, "depends").iter().flat_map(|list| list.split_terminator(',')) {
            self.gather(&name_of(needed), &is_loaded, found)?;
        }
        found.push(Module { name: name.to_owned(), bytes });
        Ok(())
    }

    /// The modules that have this name or alias.
    pub fn resolve(&self, request: &str) -> Vec<String> {
        let request = request.replace('-', "_");
        if self.stems.contains_key(&request) {
            return vec![request];
        }
        let index = fs::read_to_string(self.directory.join(ALIASES));
        let index = index.unwrap_or_else(|_| self.index());
        let module = |line: &str| {
            let (pattern, module) = line.strip_prefix("alias ")?.split_once(' ')?;
            if matches(pattern.as_bytes(), request.as_bytes()) {
                Some(module.to_owned())
            } else {
                None
            }
        };
        index.lines().filter_map(module).collect()
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        let list = fs::read_to_string(self.directory.join("modules.builtin")).unwrap_or_default();
        list.lines().any(|line| name_of(line) == name_of(name))
    }

    /// Writes modules.alias, without which `resolve` must read every module.
    pub fn write_index(&self) -> Result<()> {
        Ok(fs::write(self.directory.join(ALIASES), self.index())?)
    }

    /// The text of modules.alias. It leaves out drivers for hardware that no guest has, which
    /// take most of the time to read.
    fn index(&self) -> String {
        let lines = |name: &String| {
            let aliases = fields(&self.read(name).unwrap_or_default(), "alias");
            aliases.iter().map(|alias| format!("alias {alias} {name}\n")).collect::<String>()
        };
        self.stems
            .iter()
            .filter(|(_, stem)| !is_hardware(stem))
            .map(|(name, _)| lines(name))
            .collect()
    }

    pub fn file_of(&self, name: &str) -> Option<PathBuf> {
        let stem = self.stems.get(name)?;
        let path = |suffix| self.directory.join(format!("{stem}.{suffix}"));
        ["ko", "ko.xz", "ko.zst", "ko.gz"].into_iter().map(path).find(|path| path.exists())
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        read_file(&self.file_of(name).with_context(|| {
            format!(
                "the module {name} is not in {}; run `make modules`, or install its package",
                self.directory.display()
            )
        })?)
    }
}

/// Whether the module at this path drives hardware that no guest has.
pub fn is_hardware(stem: &str) -> bool {
    const VIRTUAL: [&str; 4] = ["block/", "md/", "net/", "virtio/"];
    let driver = stem.strip_prefix("kernel/drivers/").or(stem.strip_prefix("drivers/"));
    let is_virtual =
        |d: &str| VIRTUAL.iter().any(|v| d.strip_prefix(v).is_some_and(|file| !file.contains('/')));
    driver.is_some_and(|driver| !is_virtual(driver)) || stem.contains("sound/")
}

fn files_below(root: &Path, path: &str) -> Vec<String> {
    if path.contains(".ko") {
        return vec![path.into()];
    }
    let names = ptslice_system::procfs::names_in(root.join(path));
    names.iter().flat_map(|name| files_below(root, &format!("{path}/{name}"))).collect()
}

/// A module's bytes, decompressed.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let (stored, mut bytes) = (fs::read(path)?, Vec::new());
        match path.extension().and_then(|suffix| suffix.to_str()) {
            Some("xz") => lzma_rs::xz_decompress(&mut &stored[..], &mut bytes)?,
            Some("zst") => zstd::stream::copy_decode(&stored[..], &mut bytes)?,
            Some("gz") => drop(flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut bytes)?),
            _ => bytes = stored,
        }
        anyhow::Ok(bytes)
    };
    read().with_context(|| format!("can't read {}", path.display()))
}

/// The kernel's spelling of the module at `path`.
pub fn name_of(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('.').next().unwrap_or(file).replace('-', "_")
}

/// The values of `key` in a module's .modinfo.
fn fields(module: &[u8], key: &str) -> Vec<String> {
    let file = object::File::parse(module).ok();
    let info = file.and_then(|file| file.section_by_name(".modinfo")?.data().ok());
    let value = |entry| str::from_utf8(entry).ok()?.strip_prefix(key)?.strip_prefix('=');
    info.unwrap_or_default().split(|&byte| byte == 0).filter_map(value).map(Into::into).collect()
}

/// In an alias, `*` is any text, and `-` is `_`.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])),
        ([b'-', rest @ ..], [b'_', more @ ..]) => matches(rest, more),
        ([wanted, rest @ ..], [byte, more @ ..]) => wanted == byte && matches(rest, more),
        _ => pattern.is_empty() && text.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_found_in_each_distribution_s_packing() {
        let bytes = &b"a module"[..];
        let (mut xz, mut gzip) = (Vec::new(), Vec::new());
        lzma_rs::xz_compress(&mut { bytes }, &mut xz).unwrap();
        flate2::read::GzEncoder::new(bytes, Default::default()).read_to_end(&mut gzip).unwrap();
        for (suffix, packed) in
            [("xz", xz), ("gz", gzip), ("zst", zstd::encode_all(bytes, 1).unwrap())]
        {
            let directory = tempfile::tempdir().unwrap();
            fs::write(directory.path().join("modules.order"), "9p.ko\n").unwrap();
            fs::write(directory.path().join(format!("9p.ko.{suffix}")), packed).unwrap();
            let found = Modules::in_directory(directory.path()).for_boot().unwrap();
            assert_eq!(found[0].bytes, bytes, "{suffix}");
        }
    }

    #[test]
    fn aliases_have_wildcards_and_either_dash() {
        assert!(matches(b"block-major-7-*", b"block_major_7_0"));
        assert!(matches(b"fs-ext4", b"fs_ext4"));
        assert!(!matches(b"fs-ext4", b"fs_ext"));
        assert!(!matches(b"net-pf-1", b"net_pf_10"));
        assert_eq!(name_of("kernel/drivers/md/dm-mod.ko.xz"), "dm_mod");
    }
}
