//! Finding the files of a recording, however the user points at it.

use crate::error::Error;
use crate::format::pack::{self, Sections, section};
use ptslice_perf::bytes::Bytes;
use ptslice_perf::{file, layout};
use std::io::Read;
use std::path::{Path, PathBuf};

/// A pipe can't be mapped, so it is held in memory.
const MAX_PIPED: u64 = 16 << 30;

/// Where to look for the code that a recording ran, if not beside it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Search {
    /// A directory with `kcore`, `kallsyms` and `modules`.
    pub kcore: Option<PathBuf>,
    /// A directory under which user programs and libraries lie at their recorded paths.
    pub symfs: Option<PathBuf>,
    /// A kernel image, whose code is used if there is no kcore.
    pub vmlinux: Option<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Files {
    pub data: Bytes,
    pub notes: Bytes,
    pub crash: Option<Bytes>,
    pub kernel: Option<KernelFiles>,
    /// Roots under which to look for user files, in order.
    pub symfs: Vec<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub values: ValueFiles,
    pub pack: Option<Sections>,
}

/// What a recording with values has besides.
#[derive(Default)]
pub(crate) struct ValueFiles {
    pub log: Option<Bytes>,
    /// In order of name.
    pub btf: Vec<Btf>,
    pub kallsyms: Bytes,
}

pub(crate) struct Btf {
    pub name: String,
    pub bytes: Bytes,
}

#[derive(Default)]
pub(crate) struct KernelFiles {
    pub kcore: Bytes,
    pub kallsyms: Bytes,
    pub modules: Bytes,
}

/// Whether a directory belongs to one recording alone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Directory {
    Own,
    Shared,
}

impl Files {
    pub fn open(path: &Path, search: &Search) -> Result<Self, Error> {
        let fail = |source| Error::Read { path: path.into(), source };
        let metadata = path.metadata().map_err(fail)?;
        if metadata.is_dir() {
            let data = path.join(file::DATA);
            if !data.try_exists().map_err(fail)? {
                let advice = "name a recording's directory, a perf.data file or a pack";
                return Err(Error::Foreign(format!("the directory has no `data` file; {advice}")));
            }
            return Self::around(Bytes::map(&data)?, path, Directory::Own, search);
        } else if !metadata.is_file() {
            return Self::read(std::fs::File::open(path).map_err(fail)?, search);
        }
        // A link to the file should find what lies beside the file.
        let real = path.canonicalize().map_err(fail)?;
        let directory = real.parent().unwrap_or(&real);
        let kind = if real.ends_with(file::DATA) { Directory::Own } else { Directory::Shared };
        Self::around(Bytes::map(&real)?, directory, kind, search)
    }

    pub fn read(mut pipe: impl Read, search: &Search) -> Result<Self, Error> {
        let mut data = Vec::new();
        let mut fill = |data: &mut Vec<u8>, limit| {
            let read = pipe.by_ref().take(limit).read_to_end(data);
            read.map_err(|source| Error::Read { path: "the pipe".into(), source })
        };
        // Input that isn't a recording may never end, so the magic is checked first.
        fill(&mut data, 8)?;
        let is_ours = data == layout::MAGIC || data == pack::MAGIC;
        if is_ours && fill(&mut data, MAX_PIPED)? as u64 == MAX_PIPED {
            let limit = MAX_PIPED >> 30;
            return Err(Error::TooLarge(format!(
                "over {limit} GiB came by pipe; save it to a file"
            )));
        }
        Self::around(data.into(), Path::new("."), Directory::Shared, search)
    }

    /// The kernel's list of modules.
    pub fn modules(&self) -> Bytes {
        let packed = || self.pack.as_ref()?.get(section::MODULES);
        self.kernel
            .as_ref()
            .map(|kernel| &kernel.modules)
            .or_else(packed)
            .cloned()
            .unwrap_or_default()
    }

    /// Finds the other files in the directory of `data`, or in it if it is a pack.
    fn around(
        data: Bytes,
        directory: &Path,
        kind: Directory,
        search: &Search,
    ) -> Result<Self, Error> {
        let pack = if pack::is_pack(&data) { Some(Sections::read(&data)?) } else { None };
        let packed = |name| pack.as_ref().map(|pack| pack.get(name).cloned().unwrap_or_default());
        let beside =
            |name| Some(directory.join(name)).filter(|path| pack.is_none() && path.exists());
        let own = |name| if kind == Directory::Own { beside(name) } else { None };
        if let Some(symfs) = &search.symfs {
            symfs.read_dir().map_err(|source| Error::Read { path: symfs.clone(), source })?;
        }
        let kcore_dir = search.kcore.as_deref().map(kcore_dir_at).or_else(|| {
            // A recorder that was killed early leaves it empty.
            beside(file::KCORE_DIR)
                .filter(|found| !matches!(found.join(file::KCORE).try_exists(), Ok(false)))
        });
        let notes = own(file::NOTES).map(|path| Bytes::map(&path)).transpose()?;
        let crash = match &pack {
            Some(pack) => pack.get(section::CRASH).cloned(),
            None => own(file::CRASH).map(|path| Bytes::map(&path)).transpose()?,
        };
        let kernel = kcore_dir.map(|directory| KernelFiles::open(&directory)).transpose()?;
        let values = match &pack {
            Some(pack) => ValueFiles::in_pack(pack),
            None if own(file::VALUES).is_some() => ValueFiles::open(directory, kernel.as_ref()),
            None => ValueFiles::default(),
        };
        Ok(Self {
            crash,
            values,
            data: packed(section::DATA).unwrap_or(data),
            notes: notes.or(packed(section::NOTES)).unwrap_or_default(),
            kernel,
            symfs: search.symfs.clone().into_iter().chain(own(file::SYMFS)).collect(),
            vmlinux: search.vmlinux.clone(),
            pack,
        })
    }
}

/// Takes the directory itself, the recording that holds it, or the `kcore` in it.
fn kcore_dir_at(path: &Path) -> PathBuf {
    match path.parent() {
        Some(directory) if path.is_file() => directory.into(),
        _ => Some(path.join(file::KCORE_DIR)).filter(|inner| inner.is_dir()).unwrap_or(path.into()),
    }
}

impl ValueFiles {
    /// A file that can't be read counts as empty, since the trace is of use without it.
    fn open(directory: &Path, kernel: Option<&KernelFiles>) -> Self {
        let read = |name| Bytes::map(&directory.join(name)).unwrap_or_default();
        let mut kallsyms = kernel.map(|kernel| kernel.kallsyms.clone()).unwrap_or_default();
        let later = read(file::SYMBOLS);
        if !later.is_empty() {
            kallsyms = [&*kallsyms, &*later].concat().into();
        }
        let btf = Btf::all_in(&directory.join(file::BTF));
        Self { log: Some(read(file::VALUES)), btf, kallsyms }
    }

    fn in_pack(pack: &Sections) -> Self {
        let btf = pack.under(section::BTF);
        Self {
            log: pack.get(section::VALUES).cloned(),
            btf: btf.map(|(name, bytes)| Btf { name: name.into(), bytes: bytes.clone() }).collect(),
            kallsyms: pack.get(section::KALLSYMS).cloned().unwrap_or_default(),
        }
    }
}

impl Btf {
    /// Files that are empty or can't be read are left out, and their types stay unknown.
    fn all_in(directory: &Path) -> Vec<Self> {
        let open = |entry: std::fs::DirEntry| {
            let (name, bytes) =
                (entry.file_name().into_string().ok()?, Bytes::map(&entry.path()).ok()?);
            if bytes.is_empty() { None } else { Some(Self { name, bytes }) }
        };
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(open).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }
}

impl KernelFiles {
    fn open(directory: &Path) -> Result<Self, Error> {
        Ok(Self {
            kcore: Bytes::map(&directory.join(file::KCORE))?,
            kallsyms: Bytes::map(&directory.join(file::KALLSYMS))?,
            // A kernel built without modules has no such list.
            modules: Bytes::map(&directory.join(file::MODULES)).unwrap_or_default(),
        })
    }
}
