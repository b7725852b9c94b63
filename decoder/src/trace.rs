//! An opened recording: the way into the crate.

use crate::capture::Capture;
use crate::capture::files::{Files, Search};
use crate::capture::pt_config::{CpuModel, PtConfig};
use crate::capture::timed::Sample;
use crate::code::Code;
use crate::code::elf::{Image, READ_SIZE};
use crate::code::kernel::Kernel;
use crate::code::user::UserCode;
use crate::decoding::Caches;
use crate::error::Error;
use crate::flow::contents;
use crate::flow::input::Input;
use crate::model::{Argument, Crash, Location, View, Window};
use crate::window::calls::triggers::arguments;
use crate::window::symbolizer::best_name;
use ptslice_perf::bytes::Bytes;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A recording by ptslice or by perf, or a bare stream of packets, with the code that it ran.
pub struct Trace {
    pub(crate) capture: Capture,
    pub(crate) code: Arc<Code>,
    /// Kept for a second decoding. That may be of a few windows only, which run much of the same code.
    warm_caches: Mutex<Option<Caches>>,
    pub(crate) files: Files,
}

/// The code and the CPU of a bare stream.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RawSetup {
    /// ELF files, each with how far it was moved from where it was linked.
    pub elf: Vec<(PathBuf, u64)>,
    /// Files of bare code, each with its address.
    pub images: Vec<(PathBuf, u64)>,
    /// The family and model of the CPU, which decide the errata to allow for.
    pub cpu: Option<(u32, u32)>,
    /// The start and size of each range that an address filter let through.
    pub filter: Vec<(u64, u64)>,
}

/// Where a trace was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// Whether the PT unit was ptslice's software one. Then times mean nothing.
    pub emulated: bool,
    /// The CPU's name, or else its vendor and numbers.
    pub cpu: Option<String>,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// Where the kernel's debug information lay, if the recorder knew.
    pub vmlinux: Option<PathBuf>,
    /// Whether it was recorded with `--entry`, so that its windows reach from SYSCALL to SYSRET.
    pub covers_entry: bool,
}

/// The symbol at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// Its name.
    pub name: &'a str,
    /// The module, or the last part of the file's name.
    pub module: Option<&'a str>,
    /// How far into it the address lies.
    pub offset: u64,
}

impl Trace {
    /// Opens a recording's directory, the `data` file in it, a perf.data file or a pack.
    pub fn open(path: &Path, search: &Search) -> Result<Self, Error> {
        Self::from_files(Files::open(path, search)?)
    }

    /// Reads a recording from a pipe. Its `kcore_dir` is looked for in the working directory.
    pub fn read(pipe: impl Read, search: &Search) -> Result<Self, Error> {
        Self::from_files(Files::read(pipe, search)?)
    }

    /// Opens a bare stream of packets.
    pub fn open_raw(path: &Path, setup: &RawSetup) -> Result<Self, Error> {
        let packets = Bytes::map(path)?;
        if ptslice_perf::packet::find_psb(&packets).is_none() {
            return Err(Error::Foreign(
                "the file holds no PSB packet, so it is no Intel PT stream".into(),
            ));
        }
        let mut user = UserCode::new(&[], Vec::new());
        for (path, bias) in &setup.elf {
            let refusal = || {
                Error::Code(format!(
                    "{} is no ELF file; give bare code with --image",
                    path.display()
                ))
            };
            user.load(path, Image::parse(Bytes::map(path)?).ok_or_else(refusal)?, *bias);
        }
        for (path, address) in &setup.images {
            user.load(path, Image::flat(Bytes::map(path)?), *address);
        }
        let mut capture =
            Capture::raw(packets, setup.cpu.map(|(family, model)| CpuModel { family, model }));
        if let Some(config) = &mut capture.config {
            let clauses = setup.filter.iter().map(|(at, size)| format!("filter {at:#x}/{size:#x}"));
            config.filter = clauses.reduce(|all, clause| all + "," + &clause);
        }
        Ok(Self::new(capture, Code { user, ..Code::default() }, Files::default()))
    }

    pub(crate) fn from_files(files: Files) -> Result<Self, Error> {
        let mut capture = Capture::parse(files.data.clone(), &files.notes)?;
        capture.crash = files.crash.as_deref().map(Crash::parse);
        let clock = capture.config.as_ref().filter(|c| c.has_time()).and_then(|c| c.clock);
        let kernel = Kernel::new(&files, &mut capture.sideband, clock)?;
        let user =
            UserCode::new(&std::mem::take(&mut capture.sideband.user_changes), files.symfs.clone());
        let mut code = Code { kernel, user, access_log: None };
        files.pack.iter().try_for_each(|pack| code.adopt_pack(pack))?;
        Ok(Self::new(capture, code, files))
    }

    pub(crate) fn new(capture: Capture, code: Code, files: Files) -> Self {
        Self { capture, code: Arc::new(code), files, warm_caches: Mutex::new(None) }
    }

    pub(crate) fn code_mut(&mut self) -> &mut Code {
        self.warm_caches().take();
        Arc::get_mut(&mut self.code).expect("only the caches outlive a decoding")
    }

    pub(crate) fn warm_caches(&self) -> MutexGuard<'_, Option<Caches>> {
        self.warm_caches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where it was recorded.
    pub fn origin(&self) -> Origin {
        let Capture { data, setup, .. } = &self.capture;
        Origin {
            emulated: self.is_emulated(),
            cpu: data.features.cpu_description.clone().or(data.features.cpuid.clone()),
            kernel: data.features.kernel_release.clone(),
            vmlinux: setup.vmlinux.as_ref().map(Into::into),
            covers_entry: setup.covers_entry,
        }
    }

    /// [`Origin::emulated`], without a copy of the rest.
    #[doc(hidden)]
    pub fn is_emulated(&self) -> bool {
        self.capture.setup.emulated
            || self.capture.config.as_ref().is_some_and(PtConfig::is_emulated)
    }

    /// Whether Intel PT was recorded, even if the file ends before the trace.
    pub fn has_pt(&self) -> bool {
        !matches!(self.config(), Err(Error::NoTrace))
    }

    /// The oops, panic or hang that the recorder saw, if there was one.
    pub fn crash(&self) -> Option<&Crash> {
        self.capture.crash.as_ref()
    }

    /// The bytes of packets.
    pub fn size(&self) -> u64 {
        self.capture.streams.iter().map(|stream| stream.length).sum()
    }

    pub(crate) fn config(&self) -> Result<&PtConfig, Error> {
        let is_cut = self.capture.data.cut_at.is_some();
        match &self.capture.config {
            _ if self.size() == 0 && self.capture.has_aux_samples() => {
                Err(Error::Foreign(AUX_SAMPLES.into()))
            }
            Some(_) if is_cut && self.size() == 0 => {
                Err(Error::Damaged("the recording is cut short before its trace".into()))
            }
            None if is_cut
                && self.capture.data.events.iter().any(|event| event.attr.aux_action != 0) =>
            {
                Err(Error::Damaged("the recording is cut short before its trace".into()))
            }
            config => config.as_ref().ok_or(Error::NoTrace),
        }
    }

    pub(crate) fn input(&self) -> Result<Input<'_>, Error> {
        let config = self.config()?;
        if !config.has_branches {
            let contents = contents::other_than_flow(&self.capture.streams);
            let only = contents
                .map(|contents| format!(", only {contents}, which `ptslice dump --packets` lists"));
            let only = only.unwrap_or_default();
            return Err(Error::Cut(format!(
                "the trace holds no branches{only}; record without branch=0"
            )));
        } else if config.lacks_tnt {
            return Err(Error::Cut(
                "the trace holds no conditional jumps; record without notnt".into(),
            ));
        } else if !config.traces_user && !self.code.kernel.has_code() {
            return Err(Error::Code(NO_KCORE.into()));
        }
        Ok(Input::new(&self.capture, config, &self.code))
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = self.capture.warnings.clone();
        warnings.extend(self.crash().map(Crash::warning));
        let needs_kernel = self
            .capture
            .config
            .as_ref()
            .is_some_and(|config| config.traces_kernel && !config.is_raw);
        if needs_kernel && !self.code.kernel.has_code() {
            warnings.push(NO_KCORE.into());
        } else if self.code.kernel.is_from_disk() {
            warnings.push(FROM_DISK.into());
        }
        warnings.extend(self.code.user.warnings());
        warnings
    }

    /// A window's arguments, if its entry has a sample whose format is known.
    pub fn arguments(&self, window: &Window) -> Option<Vec<Argument>> {
        let sample = Sample::at(&self.capture.data, window.entry?)?;
        arguments(
            &self.capture.data.events[usize::from(sample.event)],
            sample.raw(&self.capture.data),
        )
    }

    /// The name that a window's thread had when it started.
    pub fn thread_name(&self, window: &Window) -> Option<&str> {
        self.capture.sideband.name_of(window.tid?, window.start_ns.unwrap_or(u64::MAX))
    }

    /// Up to `length` bytes of the code at an address.
    pub fn code(&self, view: View, address: u64, length: usize) -> Vec<u8> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; READ_SIZE]);
        while bytes.len() < length {
            let known = self.code.read(view, address.wrapping_add(bytes.len() as u64), &mut buffer);
            if known == 0 {
                break;
            }
            bytes.extend(buffer[..known].iter().take(length - bytes.len()));
        }
        bytes
    }

    /// The symbol at an address. The default view does for the kernel.
    pub fn symbol(&self, view: View, address: u64) -> Option<Symbol<'_>> {
        let symbol = self.code.symbol(view, address)?;
        let offset = address - symbol.range.start;
        Some(Symbol { name: best_name(&symbol.names), module: symbol.module, offset })
    }

    /// The file that an address lies in.
    pub fn locate(&self, view: View, address: u64) -> Option<Location> {
        self.code.locate(view, address)
    }

    /// The start of the core kernel, by which its debug information is found.
    #[doc(hidden)]
    pub fn locate_kernel(&self) -> Option<Location> {
        self.code.kernel.locate_text()
    }
}

const AUX_SAMPLES: &str = "the trace lies in AUX samples, whose short pieces hold no whole call; \
    record without --aux-sample, or read them with `perf script`";
const NO_KCORE: &str = "the recording has no kcore_dir, and the kernel's text on disk differs from the text \
    that ran; record with `ptslice record` or `perf record --kcore`, or name its kcore_dir with --kcore";
const FROM_DISK: &str = "the kernel's text on disk differs from the text that ran (alternatives, static \
    keys, thunks), so expect gaps and wrong counts; record with `ptslice record` or `perf record --kcore`";
