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
use ptslice_analysis::why::Explainer;
use ptslice_decoder::Report;
use side::Reader;
use ui::Ui;

/// Returns when the user leaves. One or two picked windows are opened at once.
pub fn run<'r>(
    selection: &Selection<'r>,
    windows: WindowList,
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
    let mut opened = match selection.ids[..] {
        [_] | [_, _] => Some(selection.ids.clone()),
        _ => None,
    };
    loop {
        let ids = match opened.take() {
            Some(ids) => ids,
            None => match list.choose(&mut ui)? {
                Some(ids) => ids,
                None => return Ok(()),
            },
        };
        ui.show_busy(&mut list, "decoding…")?;
        match calls::browse(&mut ui, &mut reader, selection, &ids)? {
            Exit::Quit => return Ok(()),
            Exit::Back => {}
            Exit::Neighbour(direction) => opened = Some(list.neighbour(ids, direction)),
        }
    }
}
