//! What all screens share: reading keys, the last line, questions, and pages of text.

use super::keys::{self, Action, Keys};
use super::pane::{Contents, Focus, Pane};
use super::styled::{self, Lines};
use super::tty::Tty;
use crate::render::terminal::{CAUTION, DIM, HEADING, NAME};
use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ptslice_analysis::Recording;
use ptslice_text::{counted, printable};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use std::time::{Duration, Instant};

/// Work that is done within this time is never seen undone.
const INSTANT: Duration = Duration::from_millis(30);
/// crossterm doesn't look for keys if it is given no time at all.
const GLANCE: Duration = Duration::from_micros(100);

pub trait Screen {
    fn keys(&self) -> &'static Keys;
    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect);

    /// Whether it is still reading values, which must not keep a key waiting.
    fn has_work(&self) -> bool {
        false
    }

    /// Does a small part of that.
    fn work(&mut self) {}
}

pub struct Ui {
    tty: Tty,
    is_emulated: bool,
    /// It stands in for the hints until the next key.
    message: Option<String>,
}

impl Ui {
    pub fn open(recording: &Recording) -> Result<Self> {
        let is_emulated = recording.trace.origin().emulated;
        Ok(Self { tty: Tty::open()?, is_emulated, message: None })
    }

    pub fn tell(&mut self, message: impl AsRef<str>) {
        self.message = Some(format!("{CAUTION}{}{CAUTION:#}", printable(message.as_ref())));
    }

    /// Says what the next while is spent on.
    pub fn show_busy(&mut self, screen: &mut dyn Screen, work: &str) -> Result<()> {
        self.draw(screen, work)
    }

    /// Draws a screen until a key asks something of it.
    pub fn next_action(&mut self, screen: &mut dyn Screen) -> Result<Action> {
        loop {
            match self.next_bound_key(screen)? {
                Action::Help => self.page("keys", screen.keys().help())?,
                Action::Warnings => match &self.tty.messages()?[..] {
                    [] => self.tell("there are no warnings"),
                    all => self.page("warnings", all.iter().cloned().map(Line::from).collect())?,
                },
                action => return Ok(action),
            }
        }
    }

    /// Reads a line of text. `None` if the user backs out.
    pub fn ask(
        &mut self,
        screen: &mut dyn Screen,
        question: &str,
        advice: &str,
    ) -> Result<Option<String>> {
        let mut answer = String::new();
        loop {
            let mut line = format!("{HEADING}{question}:{HEADING:#} {}▏", printable(&answer));
            if answer.is_empty() {
                line += &format!("{DIM}{advice}{DIM:#}");
            }
            match self.next_key(screen, &line)? {
                KeyCode::Enter => return Ok(Some(answer.trim().into())),
                KeyCode::Esc => return Ok(None),
                KeyCode::Backspace => drop(answer.pop()),
                KeyCode::Char(character) => answer.push(character),
                _ => {}
            }
        }
    }

    /// Shows some text until the user leaves it.
    pub fn page(&mut self, title: &'static str, lines: Lines) -> Result<()> {
        let mut page = Page { title, rows: lines.len(), lines, pane: Pane::default() };
        loop {
            match self.next_bound_key(&mut page)? {
                Action::Move(motion) => page.pane.apply(motion, page.rows),
                Action::Back | Action::Quit | Action::Help => return Ok(()),
                _ => {}
            }
        }
    }

    fn next_bound_key(&mut self, screen: &mut dyn Screen) -> Result<Action> {
        loop {
            let hint = |(key, meaning): &_| format!("{NAME}{key}{NAME:#} {DIM}{meaning}{DIM:#}  ");
            let hints = || screen.keys().hints.iter().map(hint).collect();
            let line = self.message.take().unwrap_or_else(hints);
            let key = self.next_key(screen, &line)?;
            if let Some(action) = screen.keys().action(key) {
                return Ok(action);
            }
        }
    }

    fn next_key(&mut self, screen: &mut dyn Screen, last_line: &str) -> Result<KeyCode> {
        loop {
            let started = Instant::now();
            work_while(screen, || started.elapsed() < INSTANT)?;
            self.draw(screen, last_line)?;
            if screen.has_work() {
                work_while(screen, || true)?;
                self.draw(screen, last_line)?;
            }
            match event::read()? {
                Event::Key(KeyEvent { code, modifiers, .. })
                    if !modifiers.contains(KeyModifiers::CONTROL) =>
                {
                    return Ok(code);
                }
                // A new size, or a key such as Ctrl-L.
                _ => self.tty.forget_screen()?,
            }
        }
    }

    fn draw(&mut self, screen: &mut dyn Screen, last_line: &str) -> Result<()> {
        let mut cautions = String::new();
        if screen.has_work() {
            cautions += "  reading values…";
        }
        if let count @ 1.. = self.tty.messages()?.len() {
            cautions += &format!("  ! {}", counted(count as u64, "warning"));
        }
        if self.is_emulated {
            cautions += "  emulated";
        }
        let cautions = styled::line(&format!("{CAUTION}{cautions} {CAUTION:#}"));
        Ok(self.tty.draw(|frame| {
            let rows = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]);
            let [body, last] = rows.areas(frame.area());
            let width = Constraint::Length(cautions.width() as u16);
            let [left, right] = Layout::horizontal([Constraint::Fill(1), width]).areas(last);
            screen.draw(frame, body);
            frame.render_widget(styled::line(&format!(" {last_line}")), left);
            frame.render_widget(cautions, right);
        })?)
    }
}

/// A key ends it too.
fn work_while(screen: &mut dyn Screen, has_time: impl Fn() -> bool) -> Result<()> {
    while screen.has_work() && has_time() && !event::poll(GLANCE)? {
        screen.work();
    }
    Ok(())
}

struct Page {
    title: &'static str,
    lines: Lines,
    /// How many the lines took when they were last drawn.
    rows: usize,
    pane: Pane,
}

impl Screen for Page {
    fn keys(&self) -> &'static Keys {
        &keys::TEXT
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let rows = styled::wrapped(&self.lines, area.width.saturating_sub(2));
        self.rows = rows.len();
        self.pane.cursor = self.pane.cursor.min(self.rows.saturating_sub(1));
        let contents = Contents {
            title: self.title.into(),
            heading_rows: 0,
            rows: self.rows,
            focus: Focus::Here,
        };
        self.pane.draw(frame, area, contents, |in_sight| rows[in_sight].to_vec());
    }
}
