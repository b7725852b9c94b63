//! PMUs as sysfs describes them: their type, config fields, capabilities and named events.

use super::cpus;
use super::event::{self, Attr};
use anyhow::{Context, Result, ensure};
use ptslice_system::procfs::{names_in, read_value};
use ptslice_text::{parse_number, suggestion};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const DEVICES: &str = "/sys/bus/event_source/devices";

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    /// The attr's `type`.
    pub kind: u32,
    directory: PathBuf,
}

/// The bits that a term occupies in one of the attr's config words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// 0 for `config`, 1 for `config1`, and so on.
    pub word: u8,
    pub mask: u64,
}

impl Pmu {
    pub fn find(name: &str) -> Option<Self> {
        Self::at(&Path::new(DEVICES).join(name)).filter(|pmu| pmu.name == name)
    }

    /// As they were at the first call.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Pmu>> =
            LazyLock::new(|| names_in(DEVICES).iter().filter_map(|name| Pmu::find(name)).collect());
        &ALL
    }

    /// The PMU that `directory` describes.
    pub fn at(directory: &Path) -> Option<Self> {
        let kind = read_value(directory.join("type"))?.parse().ok()?;
        let name = directory.file_name()?.to_str()?.to_owned();
        Some(Self { name, kind, directory: directory.to_owned() })
    }

    pub fn attr(&self) -> Attr {
        event::attr(self.kind, 0)
    }

    /// One of the PMU's files, such as `caps/pmu_name` or `events/energy-pkg.scale`.
    pub fn read(&self, file: &str) -> Option<String> {
        read_value(self.directory.join(file))
    }

    /// A capability of `intel_pt`, which writes them in hex without a prefix; 0 if it is absent.
    pub fn cap(&self, name: &str) -> u64 {
        let text = self.read(&format!("caps/{name}"));
        text.and_then(|text| u64::from_str_radix(&text, 16).ok()).unwrap_or(0)
    }

    /// The CPUs that it counts on, if not all: a hybrid core type's, or an uncore's delegates.
    pub fn cpus(&self) -> Option<Vec<u32>> {
        cpus::parse(&self.read("cpus").or_else(|| self.read("cpumask"))?).ok()
    }

    /// The names of its events.
    pub fn aliases(&self) -> Vec<String> {
        let mut names = names_in(self.directory.join("events"));
        names.retain(|name| !name.contains('.'));
        names
    }

    /// The terms that a named event stands for.
    pub fn alias(&self, name: &str) -> Option<String> {
        if name.contains(['.', '/']) {
            return None;
        }
        self.read(&format!("events/{name}"))
    }

    pub fn field(&self, term: &str) -> Option<Field> {
        Field::parse(&self.read(&format!("format/{term}")).unwrap_or(format!("{term}:0-63")))
    }

    pub fn set(&self, attr: &mut Attr, term: &str, value: u64) -> Result<()> {
        let field = self.field(term).with_context(|| {
            let known = names_in(self.directory.join("format")).into_iter().chain(self.aliases());
            format!("the {} PMU has no term `{term}`{}", self.name, suggestion(term, known))
        })?;
        let bits = field.mask.count_ones();
        ensure!(value.unbounded_shr(bits) == 0, "{term}={value:#x} doesn't fit in {bits} bits");
        let word = match field.word {
            0 => &mut attr.config,
            1 => &mut attr.config1,
            2 => &mut attr.config2,
            _ => &mut attr.config3,
        };
        *word = *word & !field.mask | field.spread(value);
        Ok(())
    }

    /// Applies `event=0x3c,umask=1,edge`. A bare word is a named event, or else a term set to 1.
    pub fn apply(&self, attr: &mut Attr, terms: &str) -> Result<()> {
        for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let expanded = self.alias(term).unwrap_or(term.to_owned());
            // `term=?` in a named event is left for the user to give.
            for term in expanded.split(',').filter(|term| !term.ends_with("=?")) {
                let (name, value) = term.split_once('=').unwrap_or((term, "1"));
                let value = parse_number(value.trim())
                    .with_context(|| format!("the value in `{term}` is not a number"))?;
                self.set(attr, name.trim(), value)?;
            }
        }
        Ok(())
    }
}

impl Field {
    /// Parses `config1:0-7,32-35`.
    fn parse(format: &str) -> Option<Self> {
        let (word, bits) = format.split_once(':')?;
        let word = ["config", "config1", "config2", "config3"].iter().position(|w| *w == word)?;
        let mask = cpus::parse(bits).ok()?.iter().fold(0, |m, &bit| m | 1u64.unbounded_shl(bit));
        Some(Self { word: word as u8, mask })
    }

    /// Puts the value's bits into the bits of the mask, lowest first.
    fn spread(self, value: u64) -> u64 {
        let places = (0..64).filter(|place| self.mask >> place & 1 != 0);
        places.enumerate().fold(0, |word, (bit, place)| word | (value >> bit & 1) << place)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A PMU made of the given files, and the directory that holds them.
    pub fn fake(files: &[(&str, &str)]) -> (Pmu, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [("type", "9")].iter().chain(files) {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        (Pmu::at(directory.path()).unwrap(), directory)
    }

    #[test]
    fn terms_fill_split_fields_and_named_events_expand() {
        let (pmu, _directory) = fake(&[
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/edge", "config:18"),
            ("format/ldlat", "config1:0-15"),
            ("events/loads", "event=0x1c2,umask=0x01,ldlat=3"),
        ]);
        let mut attr = pmu.attr();
        pmu.apply(&mut attr, "loads,edge,umask=2,config2=7").unwrap();
        assert_eq!((attr.type_, attr.config), (9, 0x1_0004_02c2));
        assert_eq!((attr.config1, attr.config2), (3, 7));
        let mut error = |terms| pmu.apply(&mut attr, terms).unwrap_err().to_string();
        assert!(error("umask=256").contains("8 bits"));
        assert!(error("umsak=1").contains("did you mean umask?"));
    }
}
