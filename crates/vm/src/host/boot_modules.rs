//! Tells whether the modules in a saved boot are still the kernel's.
//!
//! A run loads all others itself, so building one of those again needs no new boot.

use crate::cache::{self, Cache};
use crate::kernel::modules::Modules;
use anyhow::Result;
use std::fs;
use std::path::Path;

/// For so many kernels, the cache notes which modules a boot loads.
const KEPT: usize = 16;

/// Changes whenever one of the modules in `directory` that a boot loads does.
pub fn key(cache: &Cache, directory: &Path) -> Result<String> {
    key_with_notes(&cache.directory("boot-modules")?, directory)
}

/// Finding them means unpacking each. The note's list holds while the modules on it are unchanged.
fn key_with_notes(notes: &Path, directory: &Path) -> Result<String> {
    let (modules, note) = (Modules::in_directory(directory), notes.join(cache::key(directory)));
    let key_of = |names: &str| cache::key((names, modules.boot_stamps(names.lines())));
    if let Some((key, names)) = fs::read_to_string(&note).unwrap_or_default().split_once('\n')
        && key == key_of(names)
    {
        return Ok(key.into());
    }
    let names: String = modules.for_boot()?.into_iter().map(|module| module.name + "\n").collect();
    let key = key_of(&names);
    let _ = fs::write(note, format!("{key}\n{names}"));
    cache::remove_oldest(notes, KEPT);
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::write::Object;
    use object::{Architecture, BinaryFormat, Endianness, SectionKind};

    /// Adds a module to the directory, or replaces it by a new file.
    fn build(directory: &Path, name: &str, depends: &str) {
        let mut module = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
        let info = module.add_section(Vec::new(), b".modinfo".into(), SectionKind::ReadOnlyData);
        module.append_section_data(info, format!("depends={depends}\0").as_bytes(), 1);
        fs::write(directory.join("draft"), module.write().unwrap()).unwrap();
        fs::rename(directory.join("draft"), directory.join(format!("kernel/{name}.ko"))).unwrap();
    }

    #[test]
    fn only_the_modules_that_a_boot_loads_change_the_key() {
        let [notes, tree] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (notes, tree) = (notes.path(), tree.path());
        fs::create_dir(tree.join("kernel")).unwrap();
        for (name, depends) in [("9p", "netfs"), ("netfs", ""), ("crc32", ""), ("ext4", "crc32")] {
            build(tree, name, depends);
        }
        let mut last = key_with_notes(notes, tree).unwrap();
        for (name, depends, needs_boot) in [
            ("ext4", "crc32", false),
            ("crc32", "", false),
            ("netfs", "crc32", true),
            ("crc32", "", true),
            ("overlay", "", true),
            ("9p", "", true),
            ("netfs", "", false),
        ] {
            build(tree, name, depends);
            let key = key_with_notes(notes, tree).unwrap();
            assert_eq!(key != last, needs_boot, "{name}");
            last = key;
        }

        let note = notes.join(cache::key(tree));
        for damaged in [String::new(), format!("{last}\n"), format!("{last}\next4\n")] {
            fs::write(&note, damaged).unwrap();
            assert_eq!(key_with_notes(notes, tree).unwrap(), last);
            assert_eq!(fs::read_to_string(&note).unwrap(), format!("{last}\n9p\noverlay\n"));
        }
    }
}
