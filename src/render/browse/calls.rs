//! The screen of one call, or of two side by side.

use super::answers::{self, Note};
use super::keys::{self, Action, Keys};
use super::pane::Focus;
use super::side::{Reader, Side};
use super::styled;
use super::ui::{Screen, Ui};
use crate::render::{self, terminal};
use anyhow::Result;
use ptslice_analysis::browse::find::{self, Direction};
use ptslice_analysis::browse::folds::{MAX_OPENED, State};
use ptslice_analysis::fetch::{self, Fetched};
use ptslice_analysis::select::Selection;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::values::Logged;
use ptslice_text::grouped;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::widgets::Paragraph;

/// From this many columns on, the code stands beside the tree and not below it.
const WIDE: u16 = 140;
/// With fewer rows for both, a narrow screen has only the pane with the focus.
const TALL: u16 = 18;

pub enum Exit {
    Quit,
    Back,
    Neighbour(Direction),
}

struct CallScreen<'a> {
    sides: Vec<Side<'a>>,
    /// Each side has two panes: its tree, and then its code.
    focus: usize,
    is_zoomed: bool,
    note: Option<Note>,
    search: String,
}

/// Shows one window or two until the user leaves them.
pub fn browse(
    ui: &mut Ui,
    reader: &mut Reader<'_>,
    selection: &Selection<'_>,
    logged: Option<&Logged<'_>>,
    ids: &[u64],
) -> Result<Exit> {
    let recording = reader.recording;
    let Fetched { calls, .. } = fetch::calls(selection, ids, recording.options.included)?;
    let scopes = calls.iter().map(|call| Scope::new(recording, call, None, usize::MAX));
    let scopes = scopes.collect::<Result<Vec<_>>>()?;
    let sides = scopes.iter().map(|scope| Side::new(scope, logged));
    let sides = sides.collect::<Result<_>>()?;
    let mut screen =
        CallScreen { sides, focus: 0, is_zoomed: false, note: None, search: String::new() };
    screen.sides.iter_mut().try_for_each(|side| side.load_code(reader, None))?;
    if ids.len() == 2 {
        screen.go_to_difference(ui, reader)?;
    }
    loop {
        match ui.next_action(&mut screen)? {
            Action::Quit => return Ok(Exit::Quit),
            Action::Back => return Ok(Exit::Back),
            Action::Neighbour(direction) => return Ok(Exit::Neighbour(direction)),
            action => {
                if let Err(error) = screen.act(action, ui, reader) {
                    ui.tell(format!("{error:#}"));
                }
            }
        }
    }
}

impl<'a> CallScreen<'a> {
    fn side(&mut self) -> &mut Side<'a> {
        &mut self.sides[self.focus / 2]
    }

    fn is_in_code(&self) -> bool {
        self.focus % 2 == 1
    }

    fn act(&mut self, action: Action, ui: &mut Ui, reader: &mut Reader<'_>) -> Result<()> {
        let panes = 2 * self.sides.len();
        match action {
            Action::Focus(Direction::Forward) => self.focus = (self.focus + 1) % panes,
            Action::Focus(Direction::Backward) => self.focus = (self.focus + panes - 1) % panes,
            Action::Zoom => self.is_zoomed = !self.is_zoomed,
            Action::Show(detail) => {
                reader.detail = detail;
                self.reload_code(reader)?;
                if detail == Detail::Source && self.side().code.lacks_source {
                    terminal::warn(render::show::flow::no_lines());
                    ui.tell("this function has no source lines; ! tells how to get them");
                }
            }
            Action::Values if !self.side().has_values() => {
                ui.tell("there are no values; record with --vm --values")
            }
            Action::Values => {
                reader.shows_values = !reader.shows_values;
                self.reload_code(reader)?;
            }
            Action::Search => {
                if let Some(text) = ui.ask(self, "function", "any part of its name")? {
                    self.search = text;
                    self.find(ui, reader, Direction::Forward)?;
                }
            }
            Action::Match(direction) => self.find(ui, reader, direction)?,
            Action::Why => self.go_to_decision(ui, reader)?,
            Action::Difference => self.go_to_difference(ui, reader)?,
            Action::Report => self.report(ui, reader)?,
            Action::Move(motion) if self.is_in_code() => {
                self.side().move_in_code(reader, motion)?
            }
            Action::Choose | Action::Expand if self.is_in_code() => {
                self.side().go_to_callee(reader)?
            }
            Action::Collapse if self.is_in_code() => self.side().go_to_caller(reader)?,
            action => act_in_tree(self.side(), action, ui, reader)?,
        }
        Ok(())
    }

    fn reload_code(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.sides.iter_mut().try_for_each(|side| side.reload_code(reader))
    }

    fn find(&mut self, ui: &mut Ui, reader: &mut Reader<'_>, direction: Direction) -> Result<()> {
        let side = &mut self.sides[self.focus / 2];
        let from = side.row().map(|row| row.spot());
        match from.and_then(|from| find::function(side.scope, &self.search, from, direction)) {
            Some(spot) => {
                let row = side.folds.reveal(spot);
                side.go_to_row(reader, row)?;
            }
            None => ui.tell(format!("no function in this tree matches {}", self.search)),
        }
        Ok(())
    }

    fn go_to_decision(&mut self, ui: &mut Ui, reader: &mut Reader<'_>) -> Result<()> {
        ui.show_busy(self, "asking why…")?;
        self.note = Some(answers::go_to_decision(self.side(), reader)?);
        (self.focus, self.is_zoomed) = (self.focus | 1, false);
        Ok(())
    }

    fn go_to_difference(&mut self, ui: &mut Ui, reader: &mut Reader<'_>) -> Result<()> {
        match &mut self.sides[..] {
            [first, second] => {
                self.note = Some(answers::go_to_difference([first, second], reader)?)
            }
            _ => ui.tell("mark a window in the list with m, and open another"),
        }
        Ok(())
    }

    fn report(&mut self, ui: &mut Ui, reader: &mut Reader<'_>) -> Result<()> {
        ui.show_busy(self, "writing the report…")?;
        match self.sides.iter().map(Side::id).collect::<Vec<_>>()[..] {
            [id] => ui.page("why", answers::why(id, reader)?.text),
            ref ids => ui.page("diff", answers::diff(ids, reader)?),
        }
    }
}

fn act_in_tree(
    side: &mut Side<'_>,
    action: Action,
    ui: &mut Ui,
    reader: &mut Reader<'_>,
) -> Result<()> {
    let (cursor, state) = (side.tree.cursor, side.row().map(|row| row.state));
    match action {
        Action::Move(motion) => side.move_in_tree(reader, motion)?,
        Action::Choose | Action::Collapse if state == Some(State::Open) => side.folds.close(cursor),
        Action::Choose | Action::Expand => side.tree.cursor = side.folds.open(cursor),
        Action::Collapse | Action::Caller => side.go_to_caller(reader)?,
        Action::ExpandAll => {
            side.tree.cursor = side.folds.open(cursor);
            if !side.folds.open_all(side.tree.cursor) {
                ui.tell(format!("stopped unfolding after {} rows", grouped(MAX_OPENED as u64)));
            }
        }
        Action::CollapseAll => side.folds.close_all(cursor),
        Action::LongestChild => {
            side.tree.cursor = side.folds.open(cursor);
            side.go_to_row(reader, side.folds.longest_child(side.tree.cursor))?;
        }
        Action::Sibling(Direction::Forward) => {
            side.go_to_row(reader, side.folds.next_sibling(cursor))?
        }
        Action::Sibling(Direction::Backward) => {
            side.go_to_row(reader, side.folds.previous_sibling(cursor))?
        }
        _ => {}
    }
    Ok(())
}

impl Screen for CallScreen<'_> {
    fn keys(&self) -> &'static Keys {
        &keys::CALL
    }

    fn has_work(&self) -> bool {
        self.sides.iter().any(Side::awaits_values)
    }

    fn work(&mut self) {
        self.sides.iter_mut().for_each(Side::read_values);
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect) {
        if self.is_zoomed && self.is_in_code() {
            return self.side().draw_code(frame, area, Focus::Here);
        } else if self.is_zoomed {
            return self.side().draw_tree(frame, area, Focus::Here);
        }
        let area = self.note.as_ref().map_or(area, |note| note.draw(frame, area));
        let columns = Layout::horizontal(vec![Constraint::Fill(1); self.sides.len()]).split(area);
        let width = columns[0].width;
        let heads: Vec<_> = self
            .sides
            .iter()
            .map(|side| styled::wrapped(&side.head, width.saturating_sub(2)))
            .collect();
        let tallest = heads.iter().map(Vec::len).max().unwrap_or(0);
        let head_height = Constraint::Length(tallest.min(usize::from(area.height / 3)) as u16);
        let halves = [Constraint::Fill(1); 2];
        let panes =
            if width >= WIDE { Layout::horizontal(halves) } else { Layout::vertical(halves) };
        let is_in_code = self.is_in_code();
        let focus = |pane| if pane == self.focus { Focus::Here } else { Focus::Elsewhere };
        for (index, (side, head)) in self.sides.iter_mut().zip(heads).enumerate() {
            let [top, rest] =
                Layout::vertical([head_height, Constraint::Fill(1)]).areas(columns[index]);
            frame.render_widget(Paragraph::new(head), top.inner(Margin::new(1, 0)));
            if width >= WIDE || rest.height >= TALL {
                let [tree, code] = panes.areas(rest);
                side.draw_tree(frame, tree, focus(2 * index));
                side.draw_code(frame, code, focus(2 * index + 1));
            } else if is_in_code {
                side.draw_code(frame, rest, focus(2 * index + 1));
            } else {
                side.draw_tree(frame, rest, focus(2 * index));
            }
        }
    }
}
