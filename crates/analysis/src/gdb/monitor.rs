//! gdb's `monitor` command: what the protocol has no words for.

use super::arch::GENERAL_NAMES;
use super::cursor::{Cursor, Direction, Stop};
use super::history::{Level, Source};
use super::session::Session;
use ptslice_decoder::Cause;
use ptslice_text::{grouped, parse_number, printable};
use serde_json::{Map, Value};

const HELP: &str = "\
monitor where         the window, the place in it, the class and the CPU
monitor news          what happened unseen since it was last asked; ptslice.py asks at each stop
monitor caller PC SP  the registers of a frame's caller, as JSON for ptslice.py";

impl Session<'_> {
    pub(super) fn monitor(&mut self, command: &str) -> String {
        let lines = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["where"] => vec![self.position()],
            ["news"] => self.news(),
            ["caller", pc, sp] => vec![self.caller(pc, sp).unwrap_or_default().to_string()],
            _ => HELP.lines().map(String::from).collect(),
        };
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }

    fn position(&self) -> String {
        let Cursor { history, now, bounds, .. } = &self.cursor;
        let [number, count] =
            [now, bounds.end()].map(|it| grouped(u64::from(it - bounds.start()) + 1));
        let result =
            self.debuggee.window.ret.map_or(String::new(), |result| format!(" = {result}"));
        format!(
            "window {}, {}{result} (emulated): instruction {number} of {count}, class {}, CPU {}",
            self.debuggee.window.id,
            self.debuggee.window.name,
            history.place(*now).class.name(),
            history.stretch(*now).cpu
        )
    }

    fn news(&mut self) -> Vec<String> {
        let Cursor { history, now, .. } = &self.cursor;
        let mut news = Vec::new();
        let told_at = std::mem::replace(&mut self.told_at, *now);
        if history.stretch(told_at) != history.stretch(*now) {
            news.push(format!(
                "the trace paused in between, as for a sleep, so other threads ran unseen; this is CPU {}",
                history.stretch(*now).cpu
            ));
        }
        let crash =
            self.debuggee.window.problems.iter().find(|problem| problem.cause == Cause::Crash);
        match (self.last_stop.take(), &history.early_end, crash) {
            (Some(Stop::Watchpoint(_, touch)), ..) if touch.source == Source::Foreign => news.push(
                "no store of this window did that, but another CPU, thread, device or mapping; \
                 the window first sees it here"
                    .into(),
            ),
            (Some(Stop::Bound(Direction::Forwards)), Some(cause), _) => {
                news.push(format!("the call went on, but {cause}"));
            }
            (Some(Stop::Bound(Direction::Forwards)), None, Some(crash)) => {
                news.push(crash.message.clone());
            }
            _ => {}
        }
        news
    }

    /// `None` if no frame of the backtrace is there, or if it is the outermost.
    fn caller(&self, pc: &str, sp: &str) -> Option<Value> {
        let (pc, sp) = (parse_number(pc)?, parse_number(sp)?);
        let levels = self.cursor.history.backtrace(self.cursor.now);
        let mut levels = levels.skip_while(|level| (level.pc, level.sp) != (pc, sp));
        Some(registers_of(levels.nth(1)?).into())
    }
}

fn registers_of(level: Level) -> Map<String, Value> {
    let general = GENERAL_NAMES.into_iter().zip(level.general);
    let others = [("rip", level.pc), ("rsp", level.sp), ("gs_base", level.gs_base)];
    let known = general.filter_map(|(name, value)| Some((name, value?))).chain(others);
    known.map(|(name, value)| (name.into(), value.into())).collect()
}
