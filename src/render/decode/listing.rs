//! `decode --windows`: one line for each call.

use crate::render::table::{Cell, Table, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, NAME};
use crate::render::wording;
use ptslice_analysis::Recording;
use ptslice_analysis::summary::{Decoded, Summary};
use ptslice_analysis::timeline::Mark;
use ptslice_analysis::types;
use ptslice_decoder::{Class, Window};
use ptslice_text::{duration, grouped};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    #[value(alias = "start")]
    Id,
    Name,
    Tid,
    #[value(alias = "result")]
    Ret,
    /// Own instructions
    #[value(alias = "instructions")]
    Own,
    /// All instructions
    Total,
    /// From entry to exit
    #[value(alias = "duration")]
    Time,
    /// In own instructions
    OwnTime,
    /// The rarest first
    Path,
}

impl Order {
    /// Equal windows stay in order of id.
    pub fn sort(self, windows: &mut [Window], summary: &Summary) {
        match self {
            Self::Id => {}
            Self::Name => windows.sort_by(|a, b| a.name.cmp(&b.name)),
            Self::Tid => windows.sort_by_key(|window| window.tid),
            Self::Ret => windows.sort_by_key(|window| (window.ret.is_none(), window.ret)),
            Self::Own => windows.sort_by_key(|window| Reverse(window.instructions.of(Class::Own))),
            Self::Total => windows.sort_by_key(|window| Reverse(window.instructions.total)),
            Self::Time => windows.sort_by_key(|window| Reverse(window.duration_ns())),
            Self::OwnTime => windows.sort_by_key(|window| Reverse(window.own_ns)),
            Self::Path => windows.sort_by_key(|window| summary.rarity(window)),
        }
    }
}

pub fn write(
    recording: &Recording,
    decoded: &Decoded,
    order: Option<Order>,
    top: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let start = format!(">start ({})", recording.timeline.clock);
    let headings = [
        ">id",
        &start,
        ">tid",
        "thread",
        "call",
        ">result",
        ">time",
        ">own",
        ">fault",
        ">other",
        "path",
        "",
        "arguments",
    ];
    let mut table = Table::new(&headings);
    // Times that mean nothing are shown only to explain an order that was asked for.
    let is_timed = recording.has_real_times() || order == Some(Order::Time);
    let times = if is_timed { Times::Shown } else { Times::Hidden };
    let is_by_time = order.is_none_or(|order| order == Order::Id);
    let marks = if is_by_time { &recording.timeline.marks[..] } else { &[] };
    let mut marks = marks.iter().peekable();
    let mark_row = |mark: &Mark| {
        let time = ["".into(), recording.timeline.format(mark.perf).into()];
        let blanks = (2..headings.len() - 1).map(|_| Cell::from(""));
        time.into_iter().chain(blanks).chain([styled(format!("mark: {}", mark.label), NAME)])
    };
    let listed: Vec<_> = decoded.windows.iter().take(top.unwrap_or(usize::MAX)).collect();
    let arguments = types::arguments_with_strings(recording, &listed);
    for window in listed {
        while let Some(mark) = marks.next_if(|mark| Some(mark.perf) <= window.start_ns) {
            table.add(mark_row(mark));
        }
        let spelled = arguments.get(&window.id).map(|all| types::spell_arguments(window, all));
        let spelled = spelled.map(|each| format!("({})", each.join(", "))).unwrap_or_default();
        table.add(row(recording, window, times).into_iter().chain([spelled.into()]));
    }
    let left_out = decoded.windows.len().saturating_sub(top.unwrap_or(usize::MAX)) as u64;
    if left_out == 0 {
        marks.for_each(|mark| table.add(mark_row(mark)));
    }
    if decoded.windows.is_empty() {
        writeln!(out, "no windows")?;
    } else {
        table.write(out, 0)?;
    }
    if left_out > 0 {
        writeln!(out, "{DIM}and {} more{DIM:#}", grouped(left_out))?;
    }
    if recording.trace.origin().emulated {
        writeln!(out, "{DIM}{}{DIM:#}", wording::EMULATED)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Times {
    Shown,
    Hidden,
}

fn row(recording: &Recording, window: &Window, times: Times) -> [Cell; 12] {
    let known = |value: Option<String>| Cell::from(value.unwrap_or("?".into()));
    let [own, fault] = [Class::Own, Class::Fault].map(|class| window.instructions.of(class));
    let other = window.instructions.total - own.unwrap_or(0) - fault.unwrap_or(0);
    let problems: Vec<_> = window.problems.iter().map(|problem| problem.cause.name()).collect();
    let incomplete = if problems.is_empty() {
        String::new()
    } else {
        format!("incomplete: {}", problems.join(", "))
    };
    [
        window.id.to_string().into(),
        known(window.start_ns.map(|time| recording.timeline.format(time))),
        known(window.tid.map(|tid| tid.to_string())),
        recording.trace.thread_name(window).unwrap_or_default().into(),
        styled(&window.name, NAME),
        styled(
            wording::result(window),
            if window.errno().is_some() { BAD } else { Default::default() },
        ),
        match times {
            Times::Shown => known(window.duration_ns().map(duration)),
            Times::Hidden => "".into(),
        },
        known(own.map(grouped)),
        known(fault.map(grouped)),
        grouped(other).into(),
        window.path.map(wording::short_path).unwrap_or_default().into(),
        styled(incomplete, CAUTION),
    ]
}
