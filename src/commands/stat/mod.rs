//! `ptslice stat`: counters, times and hot functions inside chosen system calls, without Intel PT.
//!
//! The flags become a [`Plan`]. One of two collectors, [`bpf`] or [`samples`], fills a tally while
//! the target runs, and [`report`] shows it.

mod args;
mod bpf;
mod calls;
pub mod clock;
mod events;
mod method;
mod plan;
mod profile;
mod report;
mod rings;
mod samples;
mod tally;

pub use args::Args;

use crate::commands::vm;
use crate::exit::Unsupported;
use crate::terminal;
use anyhow::{Context, Result, bail, ensure};
use events::Counter;
use method::{Collector, Cost, Method, Timing};
use plan::{Plan, Split};
use profile::Profiler;
use ptslice_live::linux::kallsyms;
use ptslice_live::linux::scheduling::HighPriority;
use ptslice_live::linux::target::Target;
use ptslice_live::linux::{cpus, rights};
use ptslice_system::output;
use report::{Format, Outcome, Report};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use tally::{FIRST_COUNTER, ON_CPU, Tally, WALL};

/// A quiet ring is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(!args.calls.is_empty(), "name the calls to count, as in -s write, or -s all");
    args.target.settings().check()?;
    let file = args.output.as_deref().filter(|path| *path != Path::new("-"));
    if args.vm.wants_guest() {
        let outputs = file.filter(|path| !path.starts_with("/dev") || path.starts_with("/dev/shm"));
        return vm::rerun_in_guest(&args.vm, outputs.as_slice()).map(ExitCode::from);
    }

    let mut target = args.target.settings().prepare()?;
    let mut warnings = Vec::new();
    let bare = Timing::take();
    let (plan, lacking) = make_plan(&args, &target, &mut warnings)?;
    let histogram = args.histogram.as_deref().map(|name| metric_named(name, &plan)).transpose()?;
    let (mut collector, method, cost) =
        open_collector(args.method, &plan, &target, bare, &mut warnings)?;
    let mut profiler = args.profile.then(|| Profiler::new(&plan.sampled)).transpose()?;
    let report = Report {
        plan: &plan,
        lacking: &lacking,
        method,
        cost: &cost,
        emulated: vm::in_guest(),
        format: if args.json {
            Format::Json
        } else if args.csv {
            Format::Csv
        } else {
            Format::Text
        },
        has_intervals: args.interval.is_some(),
        histogram,
        top: if args.top == 0 { usize::MAX } else { args.top },
    };
    let mut out = BufWriter::new(match file {
        Some(path) => Box::new(anstream::AutoStream::auto(output::create(path)?)) as Box<dyn Write>,
        None if args.output.is_some() => Box::new(anstream::stdout()),
        None => Box::new(anstream::stderr()),
    });
    report.write_start(&mut out)?;
    if args.target.command.is_empty()
        && args.target.duration.is_none()
        && report.format == Format::Text
    {
        terminal::note("counting; Ctrl-C stops");
    }

    let mut earlier = Tally::default();
    let mut write_interval = |tally: Tally, at| {
        report.write_interval(&mut out, &tally.since(&earlier), at)?;
        earlier = tally;
        Ok(out.flush()?)
    };
    let elapsed = collect(
        &mut *collector,
        &mut target,
        profiler.as_mut(),
        args.interval,
        &mut write_interval,
    )?;
    let tally = collector.tally();
    if args.interval.is_some() {
        write_interval(tally.clone(), elapsed)?;
    }

    warnings.extend(collector.losses().into_iter().chain(report.doubts(&tally)));
    if profiler.as_ref().is_some_and(|profiler| profiler.was_throttled) {
        warnings.push(
            "the kernel throttled the sampling, so the profile has holes; lower -F or raise -c"
                .into(),
        );
    }
    if cpus::online().is_ok_and(|online| online != plan.cpus) {
        warnings.push("a CPU went on or off line, and its counts are missing".into());
    }
    let code = target.finish();
    let profile = profiler.as_ref().map(|profiler| &profiler.profile);
    report
        .write_end(&mut out, &Outcome { tally: &tally, elapsed, profile, warnings: &warnings })?;
    out.flush().context("can't write the report")?;
    if report.format == Format::Csv || file.is_some() {
        let lacks =
            lacking.iter().map(|event| format!("{}: not supported ({})", event.name, event.lack));
        lacks.filter(|_| !args.events.is_empty()).chain(warnings).for_each(terminal::warn);
    }
    Ok(code.into())
}

/// Also returns the events that this machine lacks.
fn make_plan(
    args: &Args,
    target: &Target,
    warnings: &mut Vec<String>,
) -> Result<(Plan, Vec<Counter>)> {
    let cpus = cpus::online()?;
    let list =
        if args.events.is_empty() { args::DEFAULT_EVENTS.into() } else { args.events.join(",") };
    let (counters, lacking) = plan::available(&list, &cpus)?;
    let mut sampled = Vec::new();
    if args.profile {
        kallsyms::check()?;
        let asked = if args.events.is_empty() { Vec::new() } else { counters.clone() };
        let stand_ins =
            events::parse_list("cycles,cpu-clock", &ptslice_live::linux::pmu::Pmu::all())?;
        for (index, counter) in asked.iter().chain(&stand_ins).enumerate() {
            if index >= asked.len() && !sampled.is_empty() {
                break;
            }
            let mut event = profile::sampling(counter, args.frequency, args.period);
            plan::keep_working_variants(&mut event, &cpus)?;
            if !event.variants.is_empty() {
                sampled.push(event);
            } else if index < asked.len() {
                warnings.push(format!(
                    "{} can be counted but not sampled, so it has no profile",
                    event.name
                ));
            }
        }
    }
    let plan = Plan {
        calls: calls::Calls::new(args.calls.named().as_deref()),
        counters,
        sampled,
        split: Split {
            thread: args.per_thread,
            process: args.per_thread || args.per_process,
            cpu: args.per_cpu,
        },
        max_rows: args.max_rows,
        entry_cpus: (target.cpus != cpus).then(|| target.cpus.clone()),
        cpus,
    };
    Ok((plan, lacking))
}

fn metric_named(name: &str, plan: &Plan) -> Result<usize> {
    let counted = plan.counters.iter().map(|counter| &counter.name[..]).zip(FIRST_COUNTER..);
    let metrics: Vec<_> = [("wall", WALL), ("on-cpu", ON_CPU)].into_iter().chain(counted).collect();
    metrics.iter().find(|metric| metric.0 == name).map(|metric| metric.1).with_context(|| {
        let names: Vec<_> = metrics.iter().map(|metric| metric.0).collect();
        format!("--histogram={name} is not being counted; choose one of {}", names.join(", "))
    })
}

fn open_collector(
    wanted: Option<Method>,
    plan: &Plan,
    target: &Target,
    bare: Timing,
    warnings: &mut Vec<String>,
) -> Result<(Box<dyn Collector>, Method, Cost)> {
    if wanted != Some(Method::Samples) {
        match bpf::InKernel::open(plan, &target.tasks, bare) {
            Ok((collector, cost)) => return Ok((Box::new(collector), Method::Bpf, cost)),
            Err(error) => {
                let why = format!("{error:#}");
                let why =
                    format!("BPF is not available ({})", why.lines().next().unwrap_or_default());
                if wanted.is_some() {
                    bail!(Unsupported(format!(
                        "{why}\n{}\n  or use --method samples",
                        rights::as_root()
                    )));
                }
                warnings.push(format!("{why}, so samples were used, which cost more"));
            }
        }
    }
    let (collector, cost) = samples::FromSamples::open(plan, target, bare)?;
    Ok((Box::new(collector), Method::Samples, cost))
}

/// Runs the target to its end, and returns how long that took.
fn collect(
    collector: &mut dyn Collector,
    target: &mut Target,
    mut profiler: Option<&mut Profiler>,
    interval: Option<Duration>,
    on_interval: &mut dyn FnMut(Tally, Duration) -> Result<()>,
) -> Result<Duration> {
    let _urgency = (!collector.descriptors().is_empty()).then(HighPriority::claim);
    collector.start()?;
    let start = Instant::now();
    target.start()?;
    let mut next = interval.unwrap_or(Duration::MAX);
    loop {
        let sleep = next.saturating_sub(start.elapsed()).min(LONGEST_SLEEP);
        if target.wait(&collector.descriptors(), sleep)?
            == ptslice_live::linux::target::RunState::Over
        {
            break;
        }
        let at = start.elapsed();
        collector.catch_up(profiler.as_deref_mut());
        if let Some(interval) = interval.filter(|_| at >= next) {
            on_interval(collector.tally(), at)?;
            next = (next + interval).max(start.elapsed());
        }
    }
    let elapsed = start.elapsed();
    collector.stop()?;
    collector.catch_up(profiler);
    Ok(elapsed)
}
