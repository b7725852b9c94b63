//! The screen that lists the windows.

use super::keys::{self, Action, Keys, Motion};
use super::pane::{self, Contents, Focus, Pane};
use super::ui::{Screen, Ui};
use crate::render::table::{Cell, Columns, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, GOOD, HEADING, NAME};
use crate::render::wording;
use anstyle::Style;
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::browse::find::Direction;
use ptslice_analysis::browse::list::{ListedWindow, Order, WindowList};
use ptslice_text::{counted, duration, grouped, printable};
use ratatui::Frame;
use ratatui::layout::Rect;

/// Below this many columns, a window's start and path make room for its arguments.
const WIDE: u16 = 120;
const WORDS: &str = "such as openat, ENOENT, failed, arg:passwd, #12 or !read";

pub struct ListScreen<'r> {
    recording: &'r Recording,
    windows: WindowList<'r>,
    pane: Pane,
    columns: Columns,
    is_wide: bool,
    marked: Option<u64>,
    search: String,
}

impl<'r> ListScreen<'r> {
    pub fn new(recording: &'r Recording, windows: WindowList<'r>) -> Self {
        let (pane, search) = Default::default();
        let columns = empty_columns(recording);
        Self { recording, windows, pane, columns, is_wide: true, marked: None, search }
    }

    /// The cursor stays where it is if the window isn't listed.
    pub fn go_to(&mut self, id: u64) {
        if let Some(row) = self.windows.row_of(id) {
            self.pane.jump_to(row);
        }
    }

    /// Lets the user pick a window, or two. `None` if they quit.
    pub fn choose(&mut self, ui: &mut Ui) -> Result<Option<Vec<u64>>> {
        loop {
            let action = ui.next_action(self)?;
            let current = self.windows.get(self.pane.cursor).map(|listed| listed.window);
            match (action, current) {
                (Action::Quit, _) => return Ok(None),
                (Action::Move(motion), _) => self.pane.apply(motion, self.windows.shown()),
                (Action::Choose, Some(window)) => {
                    let other = self.marked.filter(|&marked| marked != window.id);
                    return Ok(Some(other.into_iter().chain([window.id]).collect()));
                }
                (Action::Mark, Some(window)) if self.marked == Some(window.id) => {
                    self.marked = None
                }
                (Action::Mark, Some(window)) => {
                    self.marked = Some(window.id);
                    ui.tell("open another window to see the two side by side");
                }
                (Action::Filter, _) => {
                    if let Some(words) = ui.ask(self, "filter", WORDS)? {
                        ui.show_busy(self, "filtering…")?;
                        self.filter(words);
                    }
                }
                (Action::SamePath, Some(window)) => match window.path {
                    Some(path) => self.filter(format!("path:{path:016x}")),
                    None => ui.tell("an incomplete window has no path"),
                },
                (Action::Back, _) => self.filter(String::new()),
                (Action::Sort, _) => {
                    ui.show_busy(self, "sorting…")?;
                    self.sort_by_next_order();
                }
                (Action::Search, _) => {
                    if let Some(words) = ui.ask(self, "search", WORDS)? {
                        self.search = words;
                        self.find(ui, Direction::Forward);
                    }
                }
                (Action::Match(direction), _) => self.find(ui, direction),
                _ => {}
            }
        }
    }

    /// Moves on to the next row, whose window takes the place of the last of `ids`.
    pub fn neighbour(&mut self, mut ids: Vec<u64>, direction: Direction) -> Vec<u64> {
        if let Some(last) = ids.last_mut() {
            self.pane.apply(Motion::Row(direction), self.windows.shown());
            *last = self.id_at_cursor().unwrap_or(*last);
        }
        ids
    }

    fn id_at_cursor(&self) -> Option<u64> {
        Some(self.windows.get(self.pane.cursor)?.window.id)
    }

    /// The cursor stays on its window, if that stays.
    fn filter(&mut self, words: String) {
        let id = self.id_at_cursor();
        self.windows.arrange(words, self.windows.order());
        self.pane.jump_to(id.and_then(|id| self.windows.row_of(id)).unwrap_or(0));
    }

    fn sort_by_next_order(&mut self) {
        let order = match self.windows.order() {
            Order::Id => Order::Longest,
            Order::Longest if self.recording.has_real_times() => Order::Slowest,
            Order::Longest | Order::Slowest => Order::Rarest,
            Order::Rarest => Order::Id,
        };
        self.windows.arrange(self.windows.filter().into(), order);
        self.pane.jump_to(0);
    }

    fn find(&mut self, ui: &mut Ui, direction: Direction) {
        match self.windows.search(&self.search, self.pane.cursor, direction) {
            Some(row) => self.pane.jump_to(row),
            None => ui.tell(format!("no window in the list matches {}", self.search)),
        }
    }

    fn title(&self) -> String {
        let windows = &self.windows;
        let mut title = counted(windows.total() as u64, "window");
        for (count, what, style) in
            [(windows.failed, "failed", BAD), (windows.incomplete, "incomplete", CAUTION)]
        {
            if count > 0 {
                title += &format!(", {style}{} {what}{style:#}", grouped(count));
            }
        }
        if !windows.filter().is_empty() {
            let (count, words) = (grouped(windows.shown() as u64), printable(windows.filter()));
            title += &format!("; {GOOD}{count} with {words}{GOOD:#}");
        }
        title += match windows.order() {
            Order::Id => "",
            Order::Longest => "; the longest first",
            Order::Slowest => "; the slowest first",
            Order::Rarest => "; the rarest path first",
        };
        title.extend(self.marked.map(|id| format!("; {GOOD}#{id} is marked{GOOD:#}")));
        let path = self.recording.path.display().to_string();
        format!("{title}  {DIM}{}{DIM:#}", printable(&path))
    }
}

impl Screen for ListScreen<'_> {
    fn keys(&self) -> &'static Keys {
        &keys::LIST
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect) {
        if self.is_wide != (area.width >= WIDE) {
            (self.is_wide, self.columns) = (!self.is_wide, empty_columns(self.recording));
        }
        let (title, rows) = (self.title(), self.windows.shown());
        let contents = Contents { title, heading_rows: 1, rows, focus: Focus::Here };
        self.pane.draw(frame, area, contents, |in_sight| {
            let listed = in_sight.filter_map(|row| self.windows.get(row));
            let cells = |one| cells(self.recording, one, self.marked, self.is_wide);
            let rows: Vec<_> = listed.map(cells).collect();
            pane::table(&mut self.columns, &rows)
        });
    }
}

fn empty_columns(recording: &Recording) -> Columns {
    let start = format!(">start ({})", recording.timeline.clock);
    Columns::new(&[
        ">id",
        "",
        "call",
        ">result",
        ">own",
        ">time",
        &start,
        ">tid",
        "thread",
        "path",
        "arguments",
    ])
}

fn cells(
    recording: &Recording,
    listed: ListedWindow,
    marked: Option<u64>,
    is_wide: bool,
) -> Vec<Cell> {
    let ListedWindow { window, own, arguments } = listed;
    let if_wide = |text: String| styled(if is_wide { text } else { String::new() }, DIM);
    let known = |value: Option<String>| value.unwrap_or("?".into());
    let time = known(window.duration_ns().map(duration));
    vec![
        styled(
            window.id.to_string(),
            if marked == Some(window.id) { GOOD.bold() } else { HEADING },
        ),
        styled(if window.is_complete() { "" } else { "incomplete" }, CAUTION),
        styled(&window.name, NAME),
        styled(wording::result(&window), if window.errno().is_some() { BAD } else { Style::new() }),
        known(own.map(grouped)).into(),
        if recording.has_real_times() { time.into() } else { "".into() },
        if_wide(known(window.start_ns.map(|time| recording.timeline.format(time)))),
        styled(known(window.tid.map(|tid| tid.to_string())), DIM),
        recording.trace.thread_name(&window).unwrap_or_default().into(),
        if_wide(window.path.map(wording::short_path).unwrap_or_default()),
        arguments.into(),
    ]
}
