//! A finding with its places and source lines, as text and as JSON.

use super::infer::{Finding, Origin, infer};
use super::replay::Replay;
use crate::decode::json;
use crate::input::Input;
use crate::source::Sources;
use crate::terminal::{BAD, CAUTION, DIM, NAME, printable};
use crate::views::call::Call;
use crate::views::head;
use crate::views::place::Place;
use crate::wording;
use anyhow::Result;
use ptslice_decoder::Branch;
use serde_json::{Value, json};
use std::io::{self, Write};

pub struct Answer<'a> {
    input: &'a Input,
    call: &'a Call,
    /// The returned errno first, then those that it was translated from.
    errnos: Vec<Made>,
    loaded: Option<Site>,
    /// Why there is no answer, or why it may be wrong.
    doubt: Option<&'static str>,
}

struct Made {
    errno: u32,
    site: Site,
    /// With whether it was taken, if it is a conditional jump.
    decision: Option<(Site, Option<bool>)>,
    tested: Option<String>,
    faulted_in: Option<String>,
}

struct Site {
    function: String,
    place: Place,
    /// Outermost first: each caller, and where it made its call.
    callers: Vec<(String, Place)>,
}

struct Locator<'a, 's> {
    replay: &'a Replay<'a>,
    sources: &'a mut Sources<'s>,
}

impl Locator<'_, '_> {
    fn name(&self, node: usize) -> String {
        self.replay.call.nodes[node].function.name.clone()
    }

    fn site(&mut self, step: usize) -> Result<Site> {
        let Replay { trace, call, steps, .. } = self.replay;
        let (ran, mut callers) = (&call.blocks[steps[step].block], Vec::new());
        for site in call.chain(ran.node).into_iter().skip(1).filter_map(|node| call.call_site(node))
        {
            let block = &call.blocks[site].block;
            callers.push((
                self.name(call.blocks[site].node),
                Place::new(trace, self.sources, block, block.last)?,
            ));
        }
        let place = Place::new(trace, self.sources, &ran.block, steps[step].instruction.ip())?;
        Ok(Site { function: self.name(ran.node), place, callers })
    }

    fn made(&mut self, origin: &Origin) -> Result<Made> {
        let Replay { call, steps, .. } = self.replay;
        let taken = |step: usize| {
            let block = &call.blocks[steps[step].block].block;
            (block.branch == Branch::Conditional && block.last == steps[step].instruction.ip())
                .then_some(block.taken)
        };
        Ok(Made {
            errno: origin.errno,
            site: self.site(origin.made)?,
            decision: origin
                .decided
                .map(|step| self.site(step).map(|site| (site, taken(step))))
                .transpose()?,
            tested: origin.tested.map(|node| self.name(node)),
            faulted_in: origin
                .fault
                .and_then(|fault| call.nodes[fault].parent)
                .map(|node| self.name(node)),
        })
    }
}

impl<'a> Answer<'a> {
    pub fn new(input: &'a Input, sources: &mut Sources<'_>, call: &'a Call) -> Result<Self> {
        let mut answer = Self { input, call, errnos: Vec::new(), loaded: None, doubt: None };
        let Some(errno) = call.window.errno() else {
            answer.doubt =
                call.window.ret.is_none().then_some("the recording doesn't hold the call's result");
            return Ok(answer);
        };
        if !call.window.is_complete() {
            answer.doubt = Some("part of the call is missing from the trace");
            return Ok(answer);
        }
        let replay = Replay::new(&input.trace, call);
        let mut locator = Locator { replay: &replay, sources };
        match infer(&replay, errno) {
            Finding::Made(origins, doubt) => {
                answer.errnos =
                    origins.iter().map(|origin| locator.made(origin)).collect::<Result<_>>()?;
                answer.doubt = doubt;
            }
            Finding::Loaded(step) => {
                answer.loaded = Some(locator.site(step)?);
                answer.doubt =
                    Some("it was read from memory, and the trace doesn't show who put it there");
            }
            Finding::Unknown(why) => answer.doubt = Some(why),
        }
        Ok(answer)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        head::write_call(self.input, &self.call.window, out)?;
        for (index, made) in self.errnos.iter().enumerate() {
            let (errno, function) = (wording::errno(made.errno), printable(&made.site.function));
            let lead = match self.errnos[..index].last() {
                None => format!("{BAD}{errno}{BAD:#} was"),
                Some(later) if later.errno == made.errno => {
                    format!("It repeats an {BAD}{errno}{BAD:#}")
                }
                Some(_) => format!("It was translated from {BAD}{errno}{BAD:#},"),
            };
            writeln!(out, "\n{lead} made in {}{function}{NAME:#}", NAME.bold())?;
            made.write(out)?;
        }
        match (self.doubt, self.errnos.is_empty()) {
            (Some(why), true) => writeln!(out, "\n{CAUTION}can't tell{CAUTION:#}: {why}")?,
            (Some(why), false) => {
                writeln!(out, "\n{CAUTION}likely, not certain{CAUTION:#}: {why}")?
            }
            (None, true) => writeln!(out, "\nthe call did not fail")?,
            (None, false) => {}
        }
        self.loaded.iter().try_for_each(|site| {
            site.write("read at", "", out).and_then(|()| site.write_callers(out))
        })
    }

    pub fn json(&self) -> Value {
        let window = &self.call.window;
        let nothing = json!({"function": null, "made": null, "chain": [], "decision": null, "faulted_in": null});
        let mut value = self.errnos.first().map_or(nothing, Made::json);
        value["errno"] = window.errno().map(wording::errno).into();
        value["errno_number"] = window.errno().into();
        value["translated_from"] = self.errnos.iter().skip(1).map(Made::json).collect();
        value["loaded"] = self.loaded.as_ref().map(Site::json).into();
        value["doubt"] = self.doubt.into();
        value["inferred"] = true.into();
        value["schema"] = 1.into();
        value["emulated"] = self.input.trace.origin().emulated.into();
        value["window"] = json!(json::window(self.input, window));
        value
    }
}

impl Made {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.site.write("made at", "", out)?;
        if let Some((site, taken)) = &self.decision {
            let way = taken.map_or("", |taken| if taken { "  taken" } else { "  not taken" });
            site.write("decided by", way, out)?;
        }
        if let Some(callee) = &self.tested {
            writeln!(
                out,
                "  {DIM}{:10}{DIM:#}  a value from {NAME}{}{NAME:#}",
                "testing",
                printable(callee)
            )?;
        }
        if let Some(function) = &self.faulted_in {
            writeln!(
                out,
                "  {DIM}{:10}{DIM:#}  a fault in {NAME}{}{NAME:#} that could not be served",
                "after",
                printable(function)
            )?;
        }
        self.site.write_callers(out)
    }

    fn json(&self) -> Value {
        let callers = self.site.callers.iter().map(|caller| &caller.0);
        let decision = self.decision.as_ref().map(|(site, taken)| {
            let mut value = site.json();
            (value["taken"], value["tested"]) = (json!(taken), json!(self.tested));
            value
        });
        json!({
            "errno": wording::errno(self.errno),
            "function": self.site.function,
            "made": self.site.json(),
            "chain": callers.chain([&self.site.function]).collect::<Vec<_>>(),
            "decision": decision,
            "faulted_in": self.faulted_in,
        })
    }
}

impl Site {
    fn write(&self, label: &str, remark: &str, out: &mut dyn Write) -> io::Result<()> {
        let (name, instruction) = (printable(&self.place.name), printable(&self.place.instruction));
        writeln!(out, "  {DIM}{label:10}{DIM:#}  {NAME}{name}{NAME:#}  {instruction}{remark}")?;
        self.place.write_source(16, out)
    }

    fn write_callers(&self, out: &mut dyn Write) -> io::Result<()> {
        for (index, (_, place)) in self.callers.iter().rev().enumerate() {
            let label = if index == 0 { "called by" } else { "" };
            let line = place.outer_line().map(|line| format!("  {DIM}{}{DIM:#}", printable(&line)));
            writeln!(
                out,
                "  {DIM}{label:10}{DIM:#}  {}{}",
                printable(&place.name),
                line.unwrap_or_default()
            )?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        self.place.json(&self.function)
    }
}
