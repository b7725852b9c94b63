//! Choosing calls, the same way in every view. Choosing never changes an id.

use super::Input;
use anyhow::{Result, anyhow, bail};
use ptslice_clock::duration::parse_duration;
use ptslice_decoder::{Class, Report, Step, Verdict, Visitor, Window, syscall};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::Duration;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Selecting calls")]
pub struct SelectArgs {
    /// A window: its id, `slowest` (in time), `longest` (in own instructions) or `rarest` (by path)
    #[arg(short = 'w', long = "window", value_name = "ID", value_delimiter = ',', value_parser = pick)]
    pub picks: Vec<Pick>,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    /// Only calls that failed with this error, by name or number
    #[arg(long, value_name = "ERRNO", value_delimiter = ',', allow_negative_numbers = true, value_parser = errno)]
    errno: Vec<u32>,
    /// Only this thread's calls
    #[arg(long, value_name = "TID", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only calls on the path whose id starts like this
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = path_prefix)]
    path: Vec<String>,
    /// Only calls that took longer than this, such as 50us
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    slower_than: Option<Duration>,
    /// Count incomplete windows too, as far as they go
    #[arg(long)]
    incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Id(u64),
    Slowest,
    Longest,
    Rarest,
}

fn pick(text: &str) -> Result<Pick, &'static str> {
    match &text.to_ascii_lowercase()[..] {
        "slowest" => Ok(Pick::Slowest),
        "longest" => Ok(Pick::Longest),
        "rarest" => Ok(Pick::Rarest),
        id => {
            let id = id.trim_start_matches('#').parse().ok().filter(|&id| id > 0);
            id.map(Pick::Id).ok_or("give an id from 1 up, or slowest, longest or rarest")
        }
    }
}

fn errno(text: &str) -> Result<u32, &'static str> {
    syscall::parse_errno(text).ok_or("give a name such as ENOENT, or its number")
}

fn path_prefix(text: &str) -> Result<String, &'static str> {
    let digits = text.to_ascii_lowercase().trim_start_matches("0x").to_owned();
    let is_id =
        (1..=16).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(digits).ok_or("give the hexadecimal digits that the report shows")
}

/// The flags, with each `-w` turned into an id.
pub struct Selection<'a> {
    input: &'a Input,
    args: &'a SelectArgs,
    /// In the order given; empty without `-w`.
    pub ids: Vec<u64>,
}

impl SelectArgs {
    /// Decodes the trace once if a window is named by what it is.
    pub fn resolve<'a>(&'a self, input: &'a Input) -> Result<Selection<'a>> {
        let mut selection = Selection { input, args: self, ids: Vec::new() };
        let mut ranking = Ranking {
            selection: &selection,
            slowest: None,
            longest: None,
            paths: FxHashMap::default(),
        };
        if self.picks.iter().any(|pick| !matches!(pick, Pick::Id(_))) {
            input.decode(&mut ranking)?;
        }
        let rarest = ranking.paths.values().map(|&(count, id)| (count, id)).min();
        let id = |pick: &Pick| match *pick {
            Pick::Id(id) => Some(id),
            Pick::Slowest => ranking.slowest.map(|(_, Reverse(id))| id),
            Pick::Longest => ranking.longest.map(|(_, Reverse(id))| id),
            Pick::Rarest => rarest.map(|(_, id)| id),
        };
        let ids = self.picks.iter().map(id).collect::<Option<_>>();
        selection.ids = ids.ok_or_else(|| anyhow!("no complete window is selected; {LISTING}"))?;
        Ok(selection)
    }
}

const LISTING: &str = "`ptslice decode --windows` lists them all";

impl Selection<'_> {
    /// Whether the window is among those asked for.
    pub fn matches(&self, window: &Window) -> bool {
        let SelectArgs { failed, errno, tid, path, slower_than, .. } = self.args;
        let among = |list: &[u32], value: Option<u32>| {
            list.is_empty() || value.is_some_and(|v| list.contains(&v))
        };
        let is_on = |prefix: &String| {
            window.path.is_some_and(|id| format!("{id:016x}").starts_with(prefix))
        };
        let start = window.start_ns.unwrap_or(0);
        (self.ids.is_empty() || self.ids.contains(&window.id))
            && self.input.syscalls.as_ref().is_none_or(|names| names.contains(&&*window.name))
            && (!failed || window.errno().is_some())
            && among(errno, window.errno())
            && among(tid, window.tid)
            && (path.is_empty() || path.iter().any(is_on))
            && slower_than.is_none_or(|bound| {
                window.duration_ns().is_some_and(|ns| Duration::from_nanos(ns) > bound)
            })
            && self.input.timeline.selects(start, window.end_ns.unwrap_or(start))
    }

    /// Whether a window that matches also goes into statistics and profiles.
    pub fn counts(&self, window: &Window) -> bool {
        self.args.incomplete || window.is_complete()
    }

    /// What a visitor answers for a window.
    pub fn verdict(&self, window: &Window) -> Verdict {
        if self.matches(window) && self.counts(window) { Verdict::Count } else { Verdict::Skip }
    }

    /// Whether anything but `-w` narrows the selection.
    pub fn is_narrowed(&self) -> bool {
        let SelectArgs { failed, errno, tid, path, slower_than, .. } = self.args;
        *failed || errno.len() + tid.len() + path.len() > 0 || slower_than.is_some()
    }

    /// Fails if an id that was asked for isn't in a trace that was decoded to its end.
    pub fn check_ids(&self, report: &Report) -> Result<()> {
        match (self.ids.iter().find(|&&id| id > report.totals.windows), report.totals.windows) {
            (None, _) => Ok(()),
            (Some(_), 0) => {
                bail!("the trace has no windows; to cut some from a plain trace, add -s NAME")
            }
            (Some(id), count) => {
                bail!("there is no window {id}: the ids go from 1 to {count}; {LISTING}")
            }
        }
    }
}

struct Ranking<'a> {
    selection: &'a Selection<'a>,
    slowest: Option<(u64, Reverse<u64>)>,
    longest: Option<(u64, Reverse<u64>)>,
    /// Each path's count and first window.
    paths: FxHashMap<u64, (u64, u64)>,
}

impl Visitor for Ranking<'_> {
    fn window(&mut self, window: Window, _: Option<Vec<Step>>) -> Verdict {
        if self.selection.verdict(&window) == Verdict::Count {
            let ranked = |value: Option<u64>| value.map(|value| (value, Reverse(window.id)));
            self.slowest = self.slowest.max(ranked(window.duration_ns()));
            self.longest = self.longest.max(ranked(window.instructions.of(Class::Own)));
            if let Some(path) = window.path {
                let (count, first) = self.paths.entry(path).or_insert((0, window.id));
                (*count, *first) = (*count + 1, window.id.min(*first));
            }
        }
        Verdict::Skip
    }
}
