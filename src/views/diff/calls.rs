//! Two calls of one recording: their forks, and the functions gained and lost.

use super::forks::{self, Fork, Kind};
use super::functions::{self, Change};
use super::{Args, Outcome, change, signed, usual};
use crate::decode::json;
use crate::input::Input;
use crate::input::select::Selection;
use crate::source::Sources;
use crate::terminal::{self, CAUTION, DIM, GOOD, HEADING, NAME, printable};
use crate::views::call::Call;
use crate::views::place::{Place, symbolic};
use crate::views::{head, pick};
use crate::wording::{self, counted};
use anyhow::{Context, Result, bail};
use ptslice_decoder::{Branch, Class, Classes};
use serde_json::{Value, json};
use std::io::{self, Write};

/// How many of a side's callees are named.
const CALLEES: usize = 4;

struct Comparison<'a> {
    input: &'a Input,
    calls: [&'a Call; 2],
    forks: Vec<(Fork, Place)>,
    changes: Vec<Change>,
}

pub fn compare(args: &Args) -> Result<Outcome> {
    let input = args.input.open(args.trace.as_deref())?;
    let selection = args.select.resolve(&input)?;
    let ids = match selection.ids[..] {
        [id] => vec![usual_twin(&input, &selection, id)?, id],
        _ => selection.ids.clone(),
    };
    // Interrupts hit anywhere, so they have no twin to be aligned with.
    let classes = input.options.included.iter().filter(|&class| class != Class::Irq);
    let classes = classes.fold(Classes::default(), Classes::with);
    let (calls, report) = pick::fetch(&input, &selection, &ids, classes)?;
    let calls = [&calls[0], &calls[1]];
    if let Some(call) = calls.iter().find(|call| !selection.counts(&call.window)) {
        let (id, why) = (call.window.id, &call.window.problems[0].message);
        bail!(
            "window {id} is incomplete: {why}\n  add --incomplete to compare it as far as it goes"
        );
    }
    let mut sources = Sources::new(&input, args.input.source.vmlinux.as_deref(), &args.lines)?;
    let locate = |fork: Fork| {
        let block = &calls[fork.at.0].blocks[fork.at.1].block;
        let address = match fork.kind {
            Kind::Start => block.address,
            Kind::Fault if block.branch == Branch::None => {
                block.address.wrapping_add(block.bytes.into())
            }
            _ => block.last,
        };
        Ok((fork, Place::new(&input.trace, &mut sources, block, address)?))
    };
    let forks = forks::find(calls).into_iter().map(locate).collect::<Result<_>>()?;
    let changes = functions::changes(calls, |block| classes.contains(block.class));
    let comparison = Comparison { input: &input, calls, forks, changes };
    args.pager.page(|out| match args.json {
        true => head::write_json(&comparison.json(), out),
        false => Ok(comparison.write(args.top, out)?),
    })?;
    input.warnings(&report).chain(sources.warnings()).for_each(terminal::warn);
    let own = comparison.own().filter(|_| calls.iter().all(|call| call.window.is_complete()));
    Ok(args.judge(comparison.is_different(), own))
}

/// A call of the same name as window `id`, on the most common path.
fn usual_twin(input: &Input, selection: &Selection<'_>, id: u64) -> Result<u64> {
    let (calls, _) = pick::fetch(input, selection, &[id], Classes::default())?;
    let name = &calls[0].window.name;
    let (names, _) = usual::by_name(input, |window| window.name == *name && window.id != id)?;
    let usual = names.get(name).and_then(usual::Paths::usual);
    Ok(usual
        .with_context(|| {
            format!("there is no other complete call of {name}; name a second window with -w")
        })?
        .example)
}

impl Comparison<'_> {
    fn is_different(&self) -> bool {
        !self.forks.is_empty() || !self.changes.is_empty()
    }

    fn own(&self) -> Option<[u64; 2]> {
        let [a, b] = self.calls.map(|call| call.window.instructions.of(Class::Own));
        Some([a?, b?])
    }

    fn chain(&self, fork: &Fork) -> Vec<&str> {
        let call = self.calls[fork.at.0];
        let chain = call.chain(call.blocks[fork.at.1].node);
        chain.into_iter().map(|node| &*call.nodes[node].function.name).collect()
    }

    fn callees(&self, fork: &Fork, side: usize) -> Vec<String> {
        let name = |&node: &usize| wording::function(&self.calls[side].nodes[node].function);
        fork.sides[side].callees.iter().map(name).collect()
    }

    fn rejoin(&self, fork: &Fork) -> Option<String> {
        let (at, address) = fork.rejoin?;
        Some(symbolic(&self.input.trace, self.calls[0].blocks[at].block.view, address))
    }

    fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        for call in self.calls {
            head::write_call(self.input, &call.window, out)?;
            writeln!(out, "   {DIM}{}{DIM:#}", head::coverage(call))?;
        }
        head::write_emulated(&[self.input], out)?;
        if !self.is_different() {
            return writeln!(out, "\n{GOOD}no difference{GOOD:#}: both took the same path");
        }
        let own = self.own().map(|own| format!("; own {}", change(own))).unwrap_or_default();
        writeln!(out, "\n{HEADING}{}{HEADING:#}{own}", counted(self.forks.len() as u64, "fork"))?;
        let labels = self.calls.map(|call| format!("#{}", call.window.id));
        let mut last_chain = Vec::new();
        for (number, (fork, place)) in (1..).zip(&self.forks) {
            let mut chain = self.chain(fork);
            chain.pop();
            if chain != last_chain && !chain.is_empty() {
                write!(out, "\n{DIM}under {}{DIM:#}", printable(&chain.join(" > ")))?;
            }
            last_chain = chain;
            let delta = signed(fork.sides.each_ref().map(|side| side.instructions));
            let (name, instruction) = (printable(&place.name), printable(&place.instruction));
            writeln!(
                out,
                "\n{number:>3}  {}{name}{NAME:#}  {instruction}  {HEADING}{delta}{HEADING:#}",
                NAME.bold()
            )?;
            place.write_source(5, out)?;
            self.write_sides(fork, &labels, out)?;
        }
        writeln!(out, "\n{HEADING}By function{HEADING:#}")?;
        functions::write(&self.changes, labels.each_ref().map(String::as_str), top, out)
    }

    fn write_sides(
        &self,
        fork: &Fork,
        labels: &[String; 2],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let width = labels[0].len().max(labels[1].len());
        for (side, label) in labels.iter().enumerate() {
            let way = match fork.kind {
                Kind::Branch(taken) if taken[side] => "taken, ",
                Kind::Branch(_) => "not taken, ",
                Kind::Fault if side == fork.at.0 => "faults, ",
                _ => "",
            };
            let mut callees = self.callees(fork, side);
            if callees.len() > CALLEES + 1 {
                let more = callees.split_off(CALLEES).len();
                callees.push(format!("{more} more"));
            }
            let callees = if callees.is_empty() {
                String::new()
            } else {
                format!(": {}", callees.join(", "))
            };
            let alone = counted(fork.sides[side].instructions, "instruction");
            writeln!(
                out,
                "     {CAUTION}{label:width$}{CAUTION:#}  {way}{alone}{}",
                printable(&callees)
            )?;
        }
        match self.rejoin(fork) {
            Some(place) => writeln!(out, "     {DIM}rejoin at {}{DIM:#}", printable(&place)),
            None => writeln!(out, "     {DIM}rejoin on return{DIM:#}"),
        }
    }

    fn json(&self) -> Value {
        let fork = |(fork, place): &(Fork, Place)| {
            let chain = self.chain(fork);
            let mut value = place.json(chain.last().unwrap_or(&""));
            let (kind, taken) = match fork.kind {
                Kind::Branch(taken) => ("branch", Some(taken)),
                Kind::Target => ("target", None),
                Kind::Fault => ("fault", None),
                Kind::Start => ("start", None),
            };
            value["kind"] = kind.into();
            value["taken"] = json!(taken);
            value["chain"] = chain.into();
            value["instructions"] = json!(fork.sides.each_ref().map(|side| side.instructions));
            value["calls"] = json!([0, 1].map(|side| self.callees(fork, side)));
            value["rejoin"] = self.rejoin(fork).into();
            value
        };
        let mut value = json!(json::header(self.input));
        value["included"] = self.calls[0].classes.iter().map(Class::name).collect();
        value["windows"] = json!(self.calls.map(|call| json::window(self.input, &call.window)));
        value["different"] = self.is_different().into();
        value["forks"] = self.forks.iter().map(fork).collect();
        value["functions"] = self.changes.iter().map(Change::json).collect();
        for status in ["gained", "lost"] {
            value[status] = functions::with_status(&self.changes, status).into();
        }
        value
    }
}
