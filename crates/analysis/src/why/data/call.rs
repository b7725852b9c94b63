//! A call, told by what it was given. For a lookup in one of the kernel's containers that says more than
//! the tests inside it.

use super::builder::Builder;
use super::names::{Names, label_of, provenance_of};
use super::noise::is_in_library;
use super::tape::{Tape, bytes_of};
use super::term::Term;
use super::trail::{Source, Trail, is_kernel};
use crate::types::{self, Kind, Meaning, Passed};
use crate::values::AccessKind;
use crate::why::reason::{Operand, Provenance};
use crate::why::walk::cell::{ARGUMENTS, Cell};

const CONTAINERS: [&str; 5] = ["assoc_array", "idr", "maple_tree", "rhashtable", "xarray"];
/// Its `tree` is walked from its `index`.
const TREE_CURSOR: &str = "ma_state";
const STRING_COMPARISONS: [&str; 4] = ["strcasecmp", "strcmp", "strncasecmp", "strncmp"];
/// Its result is that of another process.
const MODULE_REQUEST: &str = "__request_module";
const MAX_STRING: u64 = 80;

/// An argument that says something by itself: a number, a name, a string or a container.
pub struct Argument {
    /// Such as `cap=CAP_SYS_ADMIN`.
    pub text: String,
    pub term: Option<Term>,
    /// The container, or the place in the caller's memory that the string was copied from.
    pub target: Option<Operand>,
    is_searched: bool,
}

pub fn arguments(names: &Names<'_>, frame: usize) -> Vec<Argument> {
    let call = Call { names, step: names.tape.frames[frame].steps.start };
    let mut found = Vec::new();
    for parameter in names.signature(frame).map_or(&[][..], |signature| &signature.parameters) {
        let (name, meaning) = (&parameter.name, &parameter.meaning);
        let (Passed::Register(register), Some(id)) = (&parameter.passed, meaning.type_id) else {
            continue;
        };
        let Some(size) = names.types.size_of(id).filter(|_| ARGUMENTS.contains(register)) else {
            continue;
        };
        let term = Term::of(names.tape, Cell::register(*register).low(size.max(1)), call.step);
        let target = names.types.pointed_struct(id);
        let is_to = |tag: &&str| target.is_some() && names.types.struct_named(tag) == target;
        if let Some(tag) = CONTAINERS.into_iter().find(is_to) {
            found.extend(call.container(name, term.value, tag));
        } else if is_to(&TREE_CURSOR) {
            found.extend(call.cursor(term.value).into_iter().flatten());
        } else if names.types.is_text(meaning) {
            found.extend(call.string(name, meaning, term));
        } else {
            let text = names.describe(meaning, term.value);
            if names.types.kind_of(id) != Kind::Pointer || text.contains('"') {
                found.push(Argument::plain(name, &text, term));
            }
        }
    }
    found
}

/// The outermost of the functions that returned a term whose arguments say all there is to say.
pub fn lookup(names: &Names<'_>, term: &Term) -> Option<usize> {
    let tape = names.tape;
    let is_lookup = |&frame: &usize| {
        let searches = || arguments(names, frame).iter().any(|argument| argument.is_searched);
        let name = &*tape.frames[frame].function.name;
        // The place that makes an error is wanted, even in a library.
        let is_answer = compares_strings(tape, frame) || term.errno().is_none();
        name == MODULE_REQUEST || is_answer && is_in_library(tape, frame) && searches()
    };
    term.trail.as_ref()?.returned_by(tape).into_iter().rfind(is_lookup)
}

pub fn compares_strings(tape: &Tape<'_>, frame: usize) -> bool {
    STRING_COMPARISONS.contains(&&*tape.frames[frame].function.name)
}

/// Where a function that scans a bitmap read its first word, and that word, if the call computed it.
/// The scan ends at the last word, and most bitmaps use only the first.
pub fn first_word(tape: &Tape<'_>, frame: usize) -> Option<(usize, Term)> {
    let name = tape.frames[frame].function.name.trim_start_matches('_');
    if !["find_first_bit", "find_first_zero_bit"].contains(&name) {
        return None;
    }
    let bitmap = tape.register(ARGUMENTS[0], tape.frames[frame].steps.start);
    let reads_it =
        |&step: &usize| tape.access(step, AccessKind::Load).is_some_and(|it| it.address == bitmap);
    let step = tape.own_steps(frame, usize::MAX).find(reads_it)?;
    let word = Term::of(tape, Cell::memory(bitmap, 8), step);
    (word.has_data() && !word.operands().is_empty()).then_some((step, word))
}

impl Argument {
    fn plain(name: &str, value: &str, term: Term) -> Self {
        Self { text: format!("{name}={value}"), term: Some(term), target: None, is_searched: false }
    }
}

struct Call<'c> {
    names: &'c Names<'c>,
    /// The callee's first.
    step: usize,
}

impl Call<'_> {
    fn container(&self, name: &str, address: u64, tag: &str) -> Option<Argument> {
        let index = self.names.tape.steps.get(self.step)?.index;
        let field = self.names.labels.embedded(index, address, tag)?;
        let (text, origin) = (format!("{name}=&{}", label_of(&field)), provenance_of(&field));
        let target = Operand { value: address, origin, name: Some(field.name), argument: None };
        Some(Argument { text, term: None, target: Some(target), is_searched: true })
    }

    fn cursor(&self, address: u64) -> Option<[Argument; 2]> {
        let tape = self.names.tape;
        let member = |name| {
            let placed = self.names.types.member(TREE_CURSOR, name)?;
            let cell = Cell::memory(address.wrapping_add(placed.offset), 8);
            let value = bytes_of(tape.last_store(cell, self.step)?.1, cell)?;
            Some(Builder::new(tape).trail(Trail::of_value(tape, cell, self.step, value)))
        };
        let (tree, index) = (member("tree")?, member("index")?);
        let tree = self.container("tree", tree.value, "maple_tree")?;
        Some([tree, Argument::plain("index", &self.names.plain(index.value, 8), index)])
    }

    fn string(&self, name: &str, meaning: &Meaning, pointer: Term) -> Option<Argument> {
        let (names, tape, start) = (self.names, self.names.tape, pointer.value);
        let is_users = start != 0 && !is_kernel(start);
        let text = if tape.is_on_stack(start, self.step) {
            // The stack has changed since.
            let bytes = (0..MAX_STRING).map(|offset| self.byte(start.wrapping_add(offset)));
            bytes.take_while(|&byte| byte != Some(0)).collect::<Option<Vec<u8>>>()
        } else {
            names.types.string(meaning, start, names.memory)
        };
        let shown = text.as_deref().map(types::quote).or(is_users.then(|| format!("{start:#x}")))?;
        let first = text.and_then(|text| text.first().copied()).unwrap_or_default().into();
        let trail = Trail::of_value(tape, Cell::memory(start, 1), self.step, first);
        let origins = names.operands(&Builder::new(tape).trail(trail), u64::MAX);
        let target = origins.into_iter().find(|origin| origin.origin == Provenance::User);
        Some(Argument { target, is_searched: true, ..Argument::plain(name, &shown, pointer) })
    }

    /// What the call had stored at an address by then.
    fn byte(&self, address: u64) -> Option<u8> {
        let (tape, cell) = (self.names.tape, Cell::memory(address, 1));
        if let Some(stored) = bytes_of(tape.last_store(cell, self.step)?.1, cell) {
            return Some(stored as u8);
        }
        // A long copy has no values of its own.
        match Trail::of_value(tape, cell, self.step, 0).source {
            Source::Memory(source) if !tape.is_on_stack(source, self.step) => {
                self.names.memory.byte(source)
            }
            _ => None,
        }
    }
}
