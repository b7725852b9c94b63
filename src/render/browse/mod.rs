//! The browser in the terminal. Its text comes from the writers of the other views.

mod answers;
mod calls;
mod code;
mod keys;
mod list;
mod pane;
mod side;
mod styled;
mod tty;
mod ui;

use crate::render::terminal;
use anyhow::Result;
use calls::Exit;
use list::ListScreen;
use ptslice_analysis::Sources;
use ptslice_analysis::browse::list::WindowList;
use ptslice_analysis::select::Selection;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::values::Logged;
use ptslice_analysis::values::Values;
use ptslice_analysis::why::Explainer;
use ptslice_decoder::Report;
use side::Reader;
use ui::Ui;

/// Returns when the user leaves. It starts with the windows in `opened`, or else with the list.
pub fn run<'r>(
    selection: &Selection<'r>,
    windows: WindowList<'r>,
    mut opened: Vec<u64>,
    report: &Report,
    sources: Sources<'r>,
) -> Result<()> {
    let recording = selection.recording;
    let mut ui = Ui::open(recording)?;
    recording.warnings(report).for_each(terminal::warn);
    let explainer = Explainer::new(recording);
    let mut reader =
        Reader { recording, sources, explainer, detail: Detail::Source, shows_values: true };
    let mut list = ListScreen::new(recording, windows);
    let mut logged = None;
    loop {
        if opened.is_empty() {
            let Some(chosen) = list.choose(&mut ui)? else { return Ok(()) };
            opened = chosen;
        }
        list.go_to(opened[opened.len() - 1]);
        ui.show_busy(&mut list, "decoding…")?;
        read_log(&mut logged, &mut reader, &opened)?;
        match calls::browse(&mut ui, &mut reader, selection, logged.as_ref(), &opened)? {
            Exit::Quit => return Ok(()),
            Exit::Back => opened.clear(),
            Exit::Neighbour(direction) => opened = list.neighbour(opened, direction),
        }
    }
}

/// Finds some windows' values, if the recording has any. Its types are read only the first time.
fn read_log<'r>(
    logged: &mut Option<Logged<'r>>,
    reader: &mut Reader<'r>,
    ids: &[u64],
) -> Result<()> {
    let recording = reader.recording;
    if let Some(logged) = logged {
        return logged.turn_to(recording, ids);
    }
    if !matches!(Values::of(&recording.trace), Ok(None)) {
        let mut warnings = Vec::new();
        *logged = Logged::of(recording, ids, &mut reader.sources, &mut warnings)?;
        warnings.iter().for_each(terminal::warn);
    }
    Ok(())
}
