//! An opened recording: the way into the crate.

use crate::capture::Capture;
use crate::capture::files::{Files, Search};
use crate::capture::settings::Settings;
use crate::code::elf::Image;
use crate::code::kernel::Kernel;
use crate::code::user::UserCode;
use crate::code::{Code, Location, READ_SIZE, View};
use crate::flow::jobs::{Source, with_batches};
use crate::flow::leg::Legs;
use crate::window::calls::{self, Call};
use crate::window::ledger::Ledger;
use crate::window::merger::Merger;
use crate::window::sites::{Sites, best_name};
use crate::window::triggers::{Span, Triggers, arguments};
use crate::{Argument, Cause, Cut, Engine, Error, Gap, Options, Report, Visitor, Window};
use ptslice_perf::bytes::Bytes;
use ptslice_perf::notes::Role;
use std::cell::LazyCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// A recording by ptslice or by perf, or a bare stream of packets, with the code that it ran.
pub struct Trace {
    pub(crate) capture: Capture,
    pub(crate) code: Arc<Code>,
    /// Kept for a second decoding, which may be of a few windows only.
    calls: OnceLock<Vec<Call>>,
    /// Kept for the same reason: a few windows run much of the code that all of them do.
    learned: Mutex<Option<(Legs, Sites)>>,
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
        let mut capture = Capture::raw(packets, setup.cpu);
        if let Some(settings) = &mut capture.settings {
            let clauses = setup.filter.iter().map(|(at, size)| format!("filter {at:#x}/{size:#x}"));
            settings.filter = clauses.reduce(|all, clause| all + "," + &clause);
        }
        Ok(Self::new(capture, Code { user, ..Code::default() }, Files::default()))
    }

    pub(crate) fn from_files(files: Files) -> Result<Self, Error> {
        let mut capture = Capture::parse(files.data.clone(), &files.notes)?;
        let kernel = Kernel::new(&files, &mut capture.sideband)?;
        let user =
            UserCode::new(&std::mem::take(&mut capture.sideband.user_changes), files.symfs.clone());
        let mut code = Code { kernel, user, witness: None };
        files.pack.iter().try_for_each(|pack| code.adopt_pack(pack))?;
        Ok(Self::new(capture, code, files))
    }

    pub(crate) fn new(capture: Capture, code: Code, files: Files) -> Self {
        let (calls, learned) = Default::default();
        Self { capture, code: Arc::new(code), files, calls, learned }
    }

    pub(crate) fn code_mut(&mut self) -> &mut Code {
        self.learned().take();
        Arc::get_mut(&mut self.code).expect("only what was learned outlives a decoding")
    }

    fn learned(&self) -> MutexGuard<'_, Option<(Legs, Sites)>> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where it was recorded.
    pub fn origin(&self) -> Origin {
        let Capture { data, setup, settings, .. } = &self.capture;
        Origin {
            emulated: setup.emulated || settings.as_ref().is_some_and(Settings::is_emulated),
            cpu: data.features.cpu_description.clone().or(data.features.cpuid.clone()),
            kernel: data.features.kernel_release.clone(),
            vmlinux: setup.vmlinux.as_ref().map(Into::into),
        }
    }

    /// Whether Intel PT was recorded, even if the file ends before the trace.
    pub fn has_pt(&self) -> bool {
        !matches!(self.settings(), Err(Error::NoTrace))
    }

    /// The bytes of packets.
    pub fn size(&self) -> u64 {
        self.capture.streams.iter().map(|stream| stream.length).sum()
    }

    /// Decodes everything, and gives each window to `visitor` as it ends.
    pub fn decode(&self, options: &Options, visitor: &mut dyn Visitor) -> Result<Report, Error> {
        let mut source = self.source(options.engine)?;
        let named =
            if let Cut::Events(on, off) = &options.cut { Some((&on[..], &off[..])) } else { None };
        let triggers = Triggers::new(&self.capture, named)?;
        let cut = settle_cut(&options.cut, &triggers, source.settings)?;
        let warning = triggers.warning;
        let (capture, by_name) = (&self.capture, OnceLock::new());
        let calls = LazyCell::new(|| {
            let pair = || calls::pair(capture, &self.code, &triggers);
            match cut {
                Cut::Triggers => &self.calls.get_or_init(pair)[..],
                Cut::Events(..) => by_name.get_or_init(pair),
                _ => &[],
            }
        });
        // Without samples, ids are known only by decoding all that comes before.
        let only = options.only.as_deref().filter(|_| !calls.is_empty());
        let ledger = || Ledger::new(capture, &triggers, &calls, only);
        if only.is_some() {
            source.narrow_to(&ledger().times());
        }
        let learned = self.learned().take().filter(|_| only.is_some() && options.caches);
        // Other threads would have to learn it all again.
        let threads = if learned.is_some() { 1 } else { options.threads };
        let (legs, sites) = learned
            .unwrap_or_else(|| (Legs::new(&self.code, options.caches), Sites::new(&self.code)));
        let ((mut report, sites), counts, legs) = with_batches(&source, threads, legs, |batches| {
            // The calls are paired here, if not before, while other threads already decode.
            Merger::new(&source, ledger(), sites, cut, options, visitor).run(batches)
        });
        *self.learned() = legs.filter(|legs| legs.is_caching).zip(Some(sites));
        report.legs = counts;
        report.totals.windows = report.totals.windows.max(calls.len() as u64);
        let is_told = report.gaps.iter().any(|gap| gap.cause == Cause::Truncated);
        if let Some(offset) = self.capture.data.cut_at.filter(|_| !is_told) {
            report.add_gap(Gap::new(Cause::Truncated, offset));
        }
        report.warnings.splice(..0, self.warnings().chain(warning.map(Into::into)));
        Ok(report)
    }

    pub(crate) fn settings(&self) -> Result<&Settings, Error> {
        let is_cut = self.capture.data.cut_at.is_some();
        match &self.capture.settings {
            Some(_) if is_cut && self.size() == 0 => {
                Err(Error::Damaged("the recording is cut short before its trace".into()))
            }
            None if is_cut
                && self.capture.data.events.iter().any(|event| event.attr.aux_action != 0) =>
            {
                Err(Error::Damaged("the recording is cut short before its trace".into()))
            }
            settings => settings.as_ref().ok_or(Error::NoTrace),
        }
    }

    pub(crate) fn source(&self, engine: Engine) -> Result<Source<'_>, Error> {
        let settings = self.settings()?;
        if !settings.has_branches {
            return Err(Error::Cut("the trace holds no branches; record without branch=0".into()));
        } else if !settings.traces_user && !self.code.kernel.has_code() {
            return Err(Error::Code(NO_KCORE.into()));
        }
        Ok(Source::new(&self.capture, settings, &self.code, engine))
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let wants_kernel =
            self.capture.settings.as_ref().is_some_and(|s| s.traces_kernel && !s.is_raw);
        let lacks_kernel = (wants_kernel && !self.code.kernel.has_code()).then_some(NO_KCORE);
        let kernel = lacks_kernel.or(self.code.kernel.is_from_disk().then_some(FROM_DISK));
        self.capture
            .warnings
            .iter()
            .cloned()
            .chain(kernel.map(Into::into))
            .chain(self.code.user.warnings())
    }

    /// A window's arguments, if its entry has a sample whose format is known.
    pub fn arguments(&self, window: &Window) -> Option<Vec<Argument>> {
        let sample = self.capture.sideband.samples.get(window.entry? as usize)?;
        arguments(
            &self.capture.data.events[usize::from(sample.event)],
            self.capture.data.raw_of(sample),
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
}

const NO_KCORE: &str = "the recording has no kcore_dir, and the kernel's text on disk differs from the text \
    that ran; record with `ptslice record` or `perf record --kcore`, or name its kcore_dir with --kcore";
const FROM_DISK: &str = "the kernel's text on disk differs from the text that ran (alternatives, static \
    keys, thunks), so expect gaps and wrong counts; record with `ptslice record` or `perf record --kcore`";

/// Decides whether the samples or the trace's own structure mark the windows.
fn settle_cut<'a>(
    cut: &'a Cut,
    triggers: &Triggers<'_>,
    settings: &Settings,
) -> Result<&'a Cut, Error> {
    let has_starts = triggers.with_role(Role::Start).next().is_some();
    let is_paused = triggers.with_role(Role::Start).any(|start| start.event.attr.aux_action != 0);
    match cut {
        Cut::Syscalls(calls) if has_starts && settings.has_time() && triggers.span == Span::Syscall => {
            let are_sampled = is_paused || triggers.cover(None) || !calls.is_empty() && calls.iter().all(|call| triggers.cover(Some(call.name)));
            Ok(if are_sampled { &Cut::Triggers } else { cut })
        }
        Cut::Triggers | Cut::Events(..) if has_starts && !settings.has_time() => Err(Error::Cut(
            "the trace has no time, so samples can't be placed in it; cut it with -s NAME or -f FUNCTION".into(),
        )),
        _ => Ok(cut),
    }
}
