//! What `why` and `diff` say about the calls on the screen, and going to the place that they mean.

use super::pane::{self, Focus};
use super::side::{Reader, Side};
use super::styled::{self, Lines};
use crate::render::{self, terminal, wording};
use anyhow::Result;
use ptslice_analysis::browse::find::{self, Difference};
use ptslice_analysis::diff;
use ptslice_analysis::select::{Filter, Pick, Selection};
use ptslice_analysis::why::Answer;
use ptslice_text::{grouped, printable};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::{Padding, Paragraph};

/// An answer that stays below the panes.
pub struct Note {
    title: String,
    lines: Lines,
}

impl Note {
    /// Returns the room above it.
    pub fn draw(&self, frame: &mut Frame<'_>, area: Rect) -> Rect {
        let lines = styled::wrapped(&self.lines, area.width.saturating_sub(4));
        let height = (lines.len() + 2).min(usize::from(area.height / 3).max(3));
        let rows = Layout::vertical([Constraint::Fill(1), Constraint::Length(height as u16)]);
        let [above, below] = rows.areas(area);
        let mut block = pane::framed(&self.title, Focus::Elsewhere).padding(Padding::horizontal(1));
        if lines.len() + 2 > height {
            block = block.title_bottom(" r shows the rest ");
        }
        frame.render_widget(Paragraph::new(lines).block(block), below);
        above
    }
}

pub struct Explained {
    answers: Vec<Answer>,
    pub text: Lines,
}

pub fn why(id: u64, reader: &mut Reader<'_>) -> Result<Explained> {
    let (recording, mut answers) = (reader.recording, Vec::new());
    recording.replay(&[id], |window, steps| {
        answers = reader.explainer.all(&mut reader.sources, &window, &steps)?;
        Ok(())
    })?;
    let text = styled::written(|out| render::why::write_text(recording, &answers, out))?;
    Ok(Explained { answers, text })
}

pub fn diff(ids: &[u64], reader: &mut Reader<'_>) -> Result<Lines> {
    let (recording, picks) = (reader.recording, ids.iter().copied().map(Pick::Id).collect());
    let filter = Filter { picks, counts_incomplete: true, ..Filter::default() };
    let comparison =
        diff::calls::compare(&Selection::new(recording, filter)?, &mut reader.sources)?;
    comparison.warnings.iter().for_each(terminal::warn);
    let write = render::diff::calls::write_text;
    Ok(styled::written(|out| write(recording, &comparison, usize::MAX, out))?)
}

pub fn go_to_decision(side: &mut Side<'_>, reader: &mut Reader<'_>) -> Result<Note> {
    let Explained { answers, text } = why(side.id(), reader)?;
    let mut title = format!("why #{}", side.id());
    if let Some(runs) = answers.first().and_then(|answer| find::decision(side.scope, answer)) {
        side.go_to_position(reader, runs.last)?;
        if runs.count > 1 {
            title += &format!(": the cursor is on the last of {} runs", grouped(runs.count));
        }
    }
    // The screen already has the call's head, up to the first empty line, and says what is emulated.
    let mut lines: Lines = text.into_iter().skip_while(|line| line.width() > 0).collect();
    lines.retain(|line| line.width() > 0 && line.to_string() != wording::EMULATED);
    Ok(Note { title, lines })
}

pub fn go_to_difference(sides: [&mut Side<'_>; 2], reader: &mut Reader<'_>) -> Result<Note> {
    let calls = sides.each_ref().map(|side| side.scope.call);
    let mut text = match find::first_difference(&reader.recording.trace, calls) {
        Difference::None => "none: both took the same path".into(),
        Difference::AtStart => "they differ from the start".into(),
        Difference::At { place, positions, is_taken_by_one } => {
            for (side, position) in sides.into_iter().zip(positions) {
                side.go_to_position(reader, position)?;
            }
            let how = if is_taken_by_one { "only one took" } else { "they part after" };
            format!("{how} the branch at {}", printable(&place))
        }
    };
    if calls.iter().any(|call| !call.window.is_complete()) {
        text += ", as far as an incomplete trace tells";
    }
    Ok(Note { title: "first difference".into(), lines: vec![text.into()] })
}
