//! One run: opening a collector, and following the target to its end.

use super::bpf::BpfCollector;
use super::collector::{Collector, Cost, Timing};
use super::figures::Setup;
use super::plan::Plan;
use super::profile::Profiler;
use super::samples::SampleCollector;
use super::settings::{Method, Settings};
use super::tally::Tally;
use crate::linux::hotplug::HotplugWatch;
use crate::linux::scheduling::HighPriority;
use crate::linux::target::{RunState, Target};
use crate::linux::{open_files, rights};
use anyhow::{Result, bail};
use ptslice_kernel::sampled::Profile;
use ptslice_system::Unsupported;
use ptslice_system::guest::in_guest;
use std::time::{Duration, Instant};

/// How often we look for new CPUs and other tools' BPF programs, and read a quiet ring.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Everything is open, and the command waits before its exec.
pub struct Session {
    setup: Setup,
    target: Target,
    collector: Box<dyn Collector>,
    profiler: Option<Profiler>,
    hotplug: HotplugWatch,
    interval: Option<Duration>,
    warnings: Vec<String>,
}

/// The whole run.
pub struct Outcome {
    pub tally: Tally,
    pub elapsed: Duration,
    pub profile: Option<Profile>,
    pub warnings: Vec<String>,
    /// That of the command, if it ended by itself, or else 0.
    pub exit_code: u8,
    /// Detaching the probes takes tenths of a second, which a report should not wait for.
    _collector: Box<dyn Collector>,
}

struct OpenCollector {
    collector: Box<dyn Collector>,
    method: Method,
    cost: Cost,
}

impl Session {
    pub fn open(settings: &Settings) -> Result<Self> {
        open_files::raise_limit();
        Self::open_events(settings).map_err(open_files::explain)
    }

    fn open_events(settings: &Settings) -> Result<Self> {
        let target = settings.target.prepare()?;
        let mut warnings = Vec::new();
        let bare = Timing::take();
        let plan = Plan::new(settings, &target, &mut warnings)?;
        let histogram = settings.histogram.as_deref().map(|name| plan.metric_named(name));
        let histogram = histogram.transpose()?;
        let hotplug = HotplugWatch::start(&plan.cpus);
        let OpenCollector { collector, method, cost } =
            open_collector(settings.method, &plan, &target, bare, &mut warnings)?;
        open_files::require_spare()?;
        let profiler = settings.profile.map(|_| Profiler::new(&plan.sampled)).transpose()?;
        let setup = Setup { plan, method, cost, emulated: in_guest(), histogram };
        Ok(Self {
            setup,
            target,
            collector,
            profiler,
            hotplug,
            interval: settings.interval,
            warnings,
        })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Runs the target to its end. If the settings have an interval, `on_interval` gets the calls
    /// of each one, and the time from the start to its end.
    pub fn run(
        mut self,
        mut on_interval: impl FnMut(&Tally, Duration) -> Result<()>,
    ) -> Result<Outcome> {
        let mut earlier = Tally::default();
        let mut end_interval = |tally: Tally, at| {
            let result = on_interval(&tally.since(&earlier), at);
            earlier = tally;
            result
        };
        let elapsed = self.collect(&mut end_interval)?;
        let tally = self.collector.tally();
        if self.interval.is_some() {
            end_interval(tally.clone(), elapsed)?;
        }

        let mut warnings = self.warnings;
        warnings.extend(self.collector.losses());
        warnings.extend(self.setup.doubts(&tally));
        if self.profiler.as_ref().is_some_and(|profiler| profiler.was_throttled) {
            warnings.push(
                "the kernel throttled the sampling, so the profile has holes; lower -F or raise -c"
                    .into(),
            );
        }
        if let Some(hotplug) = self.hotplug.finish() {
            warnings.push(format!("{hotplug}: its counts may be missing"));
        }
        Ok(Outcome {
            tally,
            elapsed,
            profile: self.profiler.map(|profiler| profiler.profile),
            warnings,
            exit_code: self.target.finish(),
            _collector: self.collector,
        })
    }

    /// Returns how long the target ran.
    fn collect(
        &mut self,
        end_interval: &mut dyn FnMut(Tally, Duration) -> Result<()>,
    ) -> Result<Duration> {
        let Self { collector, target, profiler, .. } = self;
        let has_rings = !collector.descriptors().is_empty();
        let _priority = has_rings.then(HighPriority::claim);
        collector.look_for_programs();
        collector.start()?;
        let start = Instant::now();
        target.start()?;
        let mut last_look = start;
        let mut next = self.interval.unwrap_or(Duration::MAX);
        loop {
            let sleep = next.saturating_sub(start.elapsed()).min(LOOK_INTERVAL);
            if target.wait(&collector.descriptors(), sleep)? == RunState::Over {
                break;
            }
            let at = start.elapsed();
            if last_look.elapsed() >= LOOK_INTERVAL {
                last_look = Instant::now();
                collector.look_for_programs();
                self.hotplug.look();
            }
            collector.drain(profiler.as_mut());
            if let Some(interval) = self.interval
                && at >= next
            {
                end_interval(collector.tally(), at)?;
                next = (next + interval).max(start.elapsed());
            }
        }
        let elapsed = start.elapsed();
        collector.stop()?;
        collector.look_for_programs();
        collector.drain(profiler.as_mut());
        Ok(elapsed)
    }
}

/// `bare` is the timing from before any probe was attached.
fn open_collector(
    wanted: Option<Method>,
    plan: &Plan,
    target: &Target,
    bare: Timing,
    warnings: &mut Vec<String>,
) -> Result<OpenCollector> {
    if matches!(wanted, None | Some(Method::Bpf)) {
        let error = match BpfCollector::open(plan, &target.tasks, bare) {
            Ok((collector, cost)) => {
                return Ok(OpenCollector {
                    collector: Box::new(collector),
                    method: Method::Bpf,
                    cost,
                });
            }
            Err(error) => format!("{error:#}"),
        };
        let why = format!("BPF is not available ({})", error.lines().next().unwrap_or_default());
        if wanted.is_some() {
            bail!(Unsupported(format!("{why}\n{}\n  or use --method samples", rights::as_root())));
        }
        warnings.push(format!("{why}, so samples were used, which cost more"));
    }
    let method = wanted.unwrap_or(Method::Samples);
    let (collector, cost) = SampleCollector::open(plan, target, method, bare)?;
    Ok(OpenCollector { collector: Box::new(collector), method, cost })
}
