//! An opened trace, and the ways to go through its windows.

use crate::call::Call;
use crate::timeline::Timeline;
use anyhow::{Context, Result};
use ptslice_decoder::pack::Pack;
use ptslice_decoder::{
    Error, FoldedSteps, Options, Report, Search, Sieve, Sifted, Step, Trace, Verdict, Visitor,
    Window,
};
use ptslice_perf::file;
use rustc_hash::FxHashSet;
use std::path::{Path, PathBuf};

/// Is told a trace's size when decoding begins, and returns what is told the bytes done so far.
pub type ShowProgress = fn(u64) -> Box<dyn FnMut(u64)>;

/// An opened trace, and how to decode it.
#[non_exhaustive]
pub struct Recording {
    /// As the user would name it.
    pub path: PathBuf,
    /// Its packets, records and code.
    pub trace: Trace,
    /// How it is cut into windows, and which classes the analyses cover.
    pub options: Options,
    #[doc(hidden)]
    pub timeline: Timeline,
    /// The only calls that are of interest, if any were named.
    #[doc(hidden)]
    pub syscalls: Option<Vec<&'static str>>,
    #[doc(hidden)]
    pub show_progress: ShowProgress,
}

impl Recording {
    /// Opens a recording's directory, a perf.data file or a pack.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(path, named(Trace::open(path, &Search::default()), path)?))
    }

    /// Takes a trace that is already open. `path` names it in errors.
    pub fn new(path: &Path, trace: Trace) -> Self {
        Self {
            path: path.into(),
            trace,
            options: Options::default(),
            timeline: Timeline::default(),
            syscalls: None,
            show_progress: |_| Box::new(|_| ()),
        }
    }

    /// The call tree of one window.
    pub fn call(&self, id: u64) -> Result<Call> {
        let mut call = None;
        self.replay(&[id], |window, steps| {
            call = Some(Call::new(window, &steps, self.options.included));
            Ok(())
        })?;
        call.with_context(|| format!("there is no window {id}"))
    }

    /// Decodes the whole trace, and gives each window to `each` as it ends.
    pub fn scan(&self, mut each: impl FnMut(Window) -> Verdict) -> Result<Report> {
        self.decode(&self.options, &FxHashSet::default(), &mut |window, _| each(window))
    }

    /// The same, but faster on a long trace: `each` gets what the threads' sieves keep, and can only
    /// stop the decoding.
    pub(crate) fn sift<S: Sieve>(
        &self,
        new_sieve: impl Fn() -> S + Sync,
        mut each: impl FnMut(Window) -> Verdict,
    ) -> Result<(Report, Vec<S>)> {
        let mut forwarder = Forwarder {
            with_steps: &FxHashSet::default(),
            each: &mut |window, _| each(window),
            progress: (self.show_progress)(self.trace.size()),
        };
        named(self.trace.decode_without_steps(&self.options, new_sieve, &mut forwarder), &self.path)
    }

    /// Gives all windows to `each`, and makes no profile.
    pub(crate) fn list(&self, mut each: impl FnMut(Window)) -> Result<Report> {
        let keep_all = |_: &Window| Sifted { is_counted: false, is_kept: true };
        let take = |window| {
            each(window);
            Verdict::Skip
        };
        Ok(self.sift(|| keep_all, take)?.0)
    }

    /// Decodes these windows step by step, and gives each to `each` as it ends. The rest of the trace
    /// may be passed over, so the report's sums don't cover it.
    pub fn replay(
        &self,
        ids: &[u64],
        each: impl FnMut(Window, FoldedSteps) -> Result<()>,
    ) -> Result<Report> {
        self.replay_with(self.options.clone(), ids, each)
    }

    pub(crate) fn replay_with(
        &self,
        mut options: Options,
        ids: &[u64],
        mut each: impl FnMut(Window, FoldedSteps) -> Result<()>,
    ) -> Result<Report> {
        if ids.is_empty() {
            return Ok(Report::default());
        }
        let wanted: FxHashSet<u64> = ids.iter().copied().collect();
        let mut sorted: Vec<u64> = wanted.iter().copied().collect();
        sorted.sort_unstable();
        options.only = Some(sorted);
        let (mut left, mut result) = (wanted.len(), Ok(()));
        let report = self.decode(&options, &wanted, &mut |window, steps| {
            if wanted.contains(&window.id) && result.is_ok() {
                result = each(window, steps.unwrap_or_default());
                left = left.saturating_sub(1);
            }
            if left == 0 || result.is_err() { Verdict::Stop } else { Verdict::Skip }
        })?;
        result.map(|()| report)
    }

    /// Whether its durations mean anything. Under emulation they don't.
    pub fn has_real_times(&self) -> bool {
        !self.trace.is_emulated()
    }

    /// What was lost or guessed, which every view must tell beside its result.
    pub fn warnings<'a>(&'a self, report: &'a Report) -> impl Iterator<Item = &'a String> {
        report.warnings.iter().chain(&self.timeline.warnings)
    }

    /// The trace with the code that it touches.
    #[doc(hidden)]
    pub fn pack(&mut self) -> Result<Pack> {
        let mut forwarder = Forwarder {
            with_steps: &FxHashSet::default(),
            each: &mut |_, _| Verdict::Skip,
            progress: (self.show_progress)(self.trace.size()),
        };
        named(Pack::of(&mut self.trace, self.options.threads, &mut forwarder), &self.path)
    }

    /// Whether writing `path` would replace the recording or one of its files.
    #[doc(hidden)]
    pub fn consists_of(&self, path: &Path) -> bool {
        let (Ok(path), Ok(recording)) = (path.canonicalize(), self.path.canonicalize()) else {
            return false;
        };
        // Beside a `data` file lies the rest of its recording. Other files share only a kcore_dir.
        let parts: Vec<_> = match recording.parent() {
            _ if recording.is_dir() => file::ALL.map(|name| recording.join(name)).into(),
            Some(directory) if recording.ends_with(file::DATA) => {
                file::ALL.map(|name| directory.join(name)).into()
            }
            directory => directory.iter().map(|place| place.join(file::KCORE_DIR)).collect(),
        };
        is_same_file(&path, &recording)
            || path.ancestors().any(|outer| parts.iter().any(|part| is_same_file(outer, part)))
    }

    fn decode(
        &self,
        options: &Options,
        with_steps: &FxHashSet<u64>,
        each: &mut EachWindow<'_>,
    ) -> Result<Report> {
        let progress = (self.show_progress)(self.trace.size());
        named(self.trace.decode(options, &mut Forwarder { with_steps, each, progress }), &self.path)
    }
}

/// Also through a hard link or a bind mount.
#[cfg(unix)]
fn is_same_file(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some() && identity(a) == identity(b)
}

#[cfg(not(unix))]
fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b
}

type EachWindow<'a> = dyn FnMut(Window, Option<FoldedSteps>) -> Verdict + 'a;

struct Forwarder<'a, 'e> {
    with_steps: &'a FxHashSet<u64>,
    each: &'a mut EachWindow<'e>,
    progress: Box<dyn FnMut(u64)>,
}

impl Visitor for Forwarder<'_, '_> {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        self.folded_window(window, steps.map(FoldedSteps::from_iter))
    }

    fn folded_window(&mut self, window: Window, steps: Option<FoldedSteps>) -> Verdict {
        (self.each)(window, steps)
    }

    fn wants_steps(&mut self, id: u64) -> bool {
        self.with_steps.contains(&id)
    }

    fn progress(&mut self, bytes: u64) {
        (self.progress)(bytes);
    }
}

/// Puts the trace's name before an error that doesn't have a file's name already.
pub fn named<T>(result: Result<T, Error>, path: &Path) -> Result<T> {
    match result {
        Err(error @ Error::Read { .. }) => Err(error.into()),
        result => result.with_context(|| path.display().to_string()),
    }
}
