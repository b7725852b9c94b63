//! The arguments and the result of each function that is shown.

use crate::call::Invocation;
use crate::show::scope::Scope;
use crate::types::{Labels, Meaning, Signature, Types, quote};
use crate::values::{Event, Memory, Replay};
use iced_x86::{Mnemonic, Register};
use ptslice_decoder::{Classes, Entry, Function, Step};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// The names of a parameter that gives the length of the text before it.
const LENGTHS: [&str; 7] = ["count", "len", "length", "n", "namelen", "nbytes", "size"];
/// No more of a buffer is read. It is cut long before that.
const MAX_BUFFER: u64 = 128;

pub struct TypedCall {
    /// Each with its parameter's name; `?` if it isn't known.
    pub arguments: Vec<(String, String)>,
    pub is_variadic: bool,
    /// `None` for void, and `?` if the function wasn't seen to return.
    pub result: Option<String>,
}

#[derive(Default)]
struct Seen {
    value: Option<u64>,
    text: Option<Vec<u8>>,
}

struct Observed<'t> {
    signature: &'t Signature,
    stack_pointer: Option<u64>,
    arguments: Vec<Seen>,
    result: Seen,
}

struct Open {
    key: Key,
    /// Whether its first instruction is still to come, and wanted.
    awaits_entry: bool,
}

/// An invocation's position and function.
type Key = (u64, Arc<Function>);

pub struct Calls<'t> {
    types: &'t Types,
    classes: Classes,
    /// The positions that are shown, in order.
    shown: Vec<Range<u64>>,
    retired: u64,
    open: Vec<Open>,
    observed: FxHashMap<Key, Observed<'t>>,
}

impl<'t> Calls<'t> {
    pub fn new(scope: &Scope<'_>, types: &'t Types) -> Self {
        Self {
            types,
            classes: scope.call.classes,
            shown: scope.tops.iter().map(|top| top.start()..top.end()).collect(),
            retired: 0,
            open: Vec::new(),
            observed: FxHashMap::default(),
        }
    }

    pub fn observe(&mut self, event: &Event<'_>, replay: &Replay<'_>) {
        match event {
            Event::Step(Step::Enter { function, entry, class, .. }) => {
                self.read_strings(replay.memory());
                let is_called = matches!(entry, Entry::Call | Entry::Tail);
                let awaits_entry = is_called && self.classes.contains(*class) && self.is_shown();
                self.open.push(Open { key: (self.retired, function.clone()), awaits_entry });
            }
            Event::Step(Step::Leave) => {
                self.read_strings(replay.memory());
                self.leave(replay);
            }
            Event::Instruction | Event::Unfinished => {
                self.enter(replay);
                self.retired += u64::from(matches!(event, Event::Instruction));
            }
            Event::Step(_) => {}
        }
    }

    fn is_shown(&self) -> bool {
        let next = self.shown.partition_point(|shown| shown.end <= self.retired);
        self.shown.get(next).is_some_and(|shown| shown.contains(&self.retired))
    }

    fn enter(&mut self, replay: &Replay<'_>) {
        let Some(open) = self.open.last_mut().filter(|open| open.awaits_entry) else { return };
        open.awaits_entry = false;
        let first = replay.current();
        let Some(signature) = self.types.signature(first.instruction.ip()) else { return };
        let arguments = signature.parameters.iter().map(|parameter| Seen {
            value: parameter.value(&first.before, replay.memory()),
            text: None,
        });
        let (stack_pointer, arguments) = (first.before.get(Register::RSP), arguments.collect());
        let observed = Observed { signature, stack_pointer, arguments, result: Seen::default() };
        self.observed.insert(open.key.clone(), observed);
        self.read_strings(replay.memory());
    }

    fn leave(&mut self, replay: &Replay<'_>) {
        let Some(call) = self.open.pop().and_then(|open| self.observed.get_mut(&open.key)) else {
            return;
        };
        let last = replay.current();
        // Functions also end where the window does, and at a gap.
        if last.instruction.mnemonic() == Mnemonic::Ret
            && last.before.get(Register::RSP) == call.stack_pointer
            && let Some(meaning) = &call.signature.result
            && meaning.type_id.and_then(|id| self.types.size_of(id)).is_some_and(|size| size <= 8)
            && let Some(value) = last.after.get(Register::RAX)
        {
            let text = self.types.string(meaning, value, replay.memory());
            call.result = Seen { value: Some(value), text };
        }
    }

    /// Memory has a string only once something has read it, so each is taken as soon as it is there.
    fn read_strings(&mut self, memory: &Memory) {
        for open in &self.open {
            let Some(call) = self.observed.get_mut(&open.key) else { continue };
            for position in 0..call.arguments.len() {
                if call.arguments[position].text.is_none() {
                    call.arguments[position].text = call.string(position, self.types, memory);
                }
            }
        }
    }

    pub fn result(&self, invocation: Invocation<'_>) -> Option<u64> {
        self.observed.get(&(invocation.start(), invocation.function.clone()))?.result.value
    }

    pub fn spell(&self, invocation: Invocation<'_>, labels: &Labels<'_>) -> Option<TypedCall> {
        let call = self.observed.get(&(invocation.start(), invocation.function.clone()))?;
        let spell = |meaning: &Meaning, seen: &Seen, position| match (&seen.text, seen.value) {
            (Some(text), _) => quote(text),
            (_, Some(value)) => labels.format(position, meaning, value),
            _ => "?".into(),
        };
        let Signature { parameters, result, is_variadic } = call.signature;
        let arguments = parameters.iter().zip(&call.arguments).map(|(parameter, seen)| {
            (parameter.name.clone(), spell(&parameter.meaning, seen, invocation.start()))
        });
        Some(TypedCall {
            arguments: arguments.collect(),
            is_variadic: *is_variadic,
            result: result.as_ref().map(|meaning| spell(meaning, &call.result, invocation.end())),
        })
    }
}

impl Observed<'_> {
    /// Text that comes with its length need not end in a NUL.
    fn string(&self, position: usize, types: &Types, memory: &Memory) -> Option<Vec<u8>> {
        let parameters = &self.signature.parameters;
        let (parameter, address) = (&parameters[position], self.arguments[position].value?);
        let whole = || types.string(&parameter.meaning, address, memory);
        let next = parameters.get(position + 1).filter(|next| LENGTHS.contains(&&*next.name));
        if next.is_none() || !types.is_text(&parameter.meaning) {
            return whole();
        }
        let length = u64::from(self.arguments[position + 1].value? as u32);
        if !parameter.name.contains("buf")
            && let Some(text) = whole().filter(|text| text.len() as u64 <= length)
        {
            return Some(text);
        }
        let wanted = length.min(MAX_BUFFER) as usize;
        let bytes = memory.bytes(address, wanted);
        (bytes.len() == wanted && bytes.is_ascii() && address != 0).then_some(bytes)
    }
}
