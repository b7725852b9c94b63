//! What the kernel's source calls a value, and how it would write its number.

use super::builder::Builder;
use super::tape::Tape;
use super::term::{Shape, Term};
use super::trail::{Holding, Source, is_kernel};
use crate::types::{self, Field, Kind, Labels, Meaning, Parameter, Passed, Signature, Types};
use crate::values::Memory;
use crate::why::reason::{Operand, Provenance};
use crate::why::walk::arithmetic::{cut, signed};
use ptslice_decoder::syscall;

/// An address this far behind a pointer argument is told by that argument.
const ARGUMENT_REACH: u64 = 4096;

pub struct Names<'n> {
    pub tape: &'n Tape<'n>,
    pub types: &'n Types,
    pub labels: &'n Labels<'n>,
    /// At the end of the tape.
    pub memory: &'n Memory,
    pub syscall: &'n str,
    pub arguments: Vec<u64>,
}

/// A term that has a name.
pub struct Named {
    /// Such as `file->f_mode`, `count` or `capable()`.
    pub label: String,
    /// All of it, even if the term is only some of its bytes.
    pub value: u64,
    pub style: Style,
    /// Such as `argument 3`.
    pub remark: Option<String>,
}

/// How to write a term's value, and the constants that it meets.
#[derive(Clone)]
pub enum Style {
    Field(Box<Field>),
    /// Its position, and how many of its low bits the term lacks.
    Argument(usize, u64),
    Typed(Meaning),
    Plain,
}

impl Style {
    /// Whether it is a field of which every bit was asked for.
    pub fn is_whole(&self) -> bool {
        matches!(self, Self::Field(field) if field.is_whole)
    }
}

impl Names<'_> {
    /// `mask` has the bits of it that matter.
    pub fn of(&self, term: &Term, mask: u64) -> Option<Named> {
        let trail = term.trail.as_ref()?;
        if let Shape::Argument(position) = term.shape {
            let shift = 8 * (trail.first().cell.start() % 8);
            return Some(Named {
                label: self.argument(position),
                value: self.arguments.get(position).copied().unwrap_or(term.value),
                style: Style::Argument(position, shift),
                remark: Some(format!("argument {}", position + 1)),
            });
        }
        let user = self.user_memory(term);
        if let Some((copy, field)) = self.fields(term, mask).next() {
            let remark = user.map(|place| format!("from user memory at {place}"));
            let remark = remark
                .or_else(|| self.descriptor(copy))
                .or_else(|| self.owner(&field))
                .or_else(|| self.picker(term, &field))
                .or_else(|| self.character(term, &field))
                .or_else(|| self.original(term, copy, &field));
            return Some(Named {
                label: label_of(&field),
                value: self.whole(&field, copy, term.value),
                style: Style::Field(Box::new(field)),
                remark,
            });
        }
        if let Some(place) = user {
            let (label, remark) = (format!("*({place})"), Some("user memory".into()));
            return Some(Named { label, value: term.value, style: Style::Plain, remark });
        }
        let callee = term.callee(self.tape).filter(|_| !matches!(term.shape, Shape::Memory))?;
        let label = format!("{}()", self.tape.frames[callee].function.name);
        Some(Named { label, value: term.value, style: self.result_style(callee), remark: None })
    }

    /// The named pointer that an address was computed from.
    pub fn base_of<'t>(&self, address: &'t Term) -> Option<&'t Term> {
        if is_kernel(address.value) && self.of(address, u64::MAX).is_some() {
            return Some(address);
        }
        let mut pointers = address.operands().iter().filter(|operand| is_kernel(operand.value));
        pointers.find_map(|pointer| self.base_of(pointer))
    }

    /// The parameter of a frame that a term came in by.
    pub fn parameter(&self, term: &Term, frame: usize) -> Option<Named> {
        let cell = term.trail.as_ref()?.holder(self.tape.frames[frame].steps.start)?;
        let is_it = |parameter: &&Parameter| matches!(parameter.passed, Passed::Register(register) if cell.is_in(register));
        let parameter =
            self.signature(frame)?.parameters.iter().find(is_it).filter(|_| cell.start() == 0)?;
        let style = Style::Typed(parameter.meaning.clone());
        Some(Named { label: parameter.name.clone(), value: term.value, style, remark: None })
    }

    pub fn signature(&self, frame: usize) -> Option<&Signature> {
        let first = self.tape.own_steps(frame, usize::MAX).next()?;
        self.types.signature(self.tape.instruction(first).ip())
    }

    pub fn result_style(&self, frame: usize) -> Style {
        let meaning = self.signature(frame).and_then(|signature| signature.result.clone());
        meaning.map_or(Style::Plain, Style::Typed)
    }

    /// The fields and globals that a term was read from, the latest first.
    pub fn fields<'t>(
        &'t self,
        term: &'t Term,
        mask: u64,
    ) -> impl Iterator<Item = (&'t Holding, Field)> {
        let copies = term.trail.iter().flat_map(|trail| &trail.copies);
        copies.filter_map(move |copy| {
            let (address, size) = (copy.cell.address()?, copy.cell.size);
            let at = |step: usize| {
                self.labels.bits(self.tape.steps.get(step)?.index, address, size, cut(mask, size))
            };
            // A struct on the stack may be known only to the callee that filled it in.
            let field = at(copy.read).or_else(|| at(copy.written?))?;
            let is_saved_register =
                field.object.as_ref().is_some_and(|object| object.name == "pt_regs");
            (!is_saved_register).then_some((copy, field))
        })
    }

    /// A field's value when a copy was read from it. If the rest is unknown, it is the `part` that was read.
    fn whole(&self, field: &Field, copy: &Holding, part: u64) -> u64 {
        let mut then = Memory::default();
        if let Some(word) = self.tape.steps[copy.read].word {
            let start = self.tape.accesses(copy.read)[0].address & !7;
            then.note_access(start, &word.to_le_bytes());
        }
        field.read(&then).unwrap_or_else(|| field.align(cut(part, copy.cell.size)))
    }

    /// `fd 3`, if a field's struct was taken from a table by such an argument.
    fn descriptor(&self, copy: &Holding) -> Option<String> {
        let pointer = Builder::new(self.tape).address(copy.read);
        let entry = pointer.core().address(self.tape)?;
        entry.indexes().into_iter().find_map(|index| match index.core().shape {
            Shape::Argument(position) if self.argument(position).contains("fd") => {
                Some(format!("fd {}", index.value))
            }
            _ => None,
        })
    }

    /// `picked by key`, if a field is an element whose index was computed from an argument.
    fn picker(&self, term: &Term, field: &Field) -> Option<String> {
        let address = term.address(self.tape).filter(|_| field.expression.ends_with(']'))?;
        let leaves: Vec<_> = address.indexes().into_iter().flat_map(Term::leaves).collect();
        // The hash of a name is no work of its length alone.
        if leaves.iter().any(|leaf| self.user_memory(leaf).is_some()) {
            return None;
        }
        leaves.iter().find_map(|leaf| match leaf.shape {
            Shape::Argument(position) => Some(format!("picked by {}", self.argument(position))),
            _ => None,
        })
    }

    /// `for ":" at buf + 1`, if a field is what `isdigit` and its kin look up for a user's character.
    fn character(&self, term: &Term, field: &Field) -> Option<String> {
        let address = term.address(self.tape).filter(|_| field.name == "_ctype")?;
        let character = *address.indexes().first()?;
        let place = self.user_memory(character)?;
        Some(format!("for {} at {place}", types::quote(&[character.value as u8])))
    }

    /// `of "passwd"`, if a field's struct is known by a name.
    fn owner(&self, field: &Field) -> Option<String> {
        let object = field.object.as_ref().filter(|object| object.name == "dentry")?;
        let name = self.types.name_of(&object.name, object.base, self.memory)?;
        Some(format!("of {}", types::quote(&name)))
    }

    /// `from inode->i_mode`, if a struct on the stack only has a copy of that.
    fn original(&self, term: &Term, copy: &Holding, field: &Field) -> Option<String> {
        let is_local = |copy: &Holding| self.tape.is_on_stack(copy.cell.start(), copy.read);
        if !is_local(copy) {
            return None;
        }
        let (_, first) = self.fields(term, u64::MAX).find(|(earlier, _)| !is_local(earlier))?;
        let label = label_of(&first);
        (first.origin == types::Origin::Field && label != label_of(field))
            .then(|| format!("from {label}"))
    }

    fn argument(&self, position: usize) -> String {
        let parameter = syscall::parameters(self.syscall).unwrap_or_default().get(position);
        parameter.map_or_else(|| format!("arg{}", position + 1), |parameter| parameter.name.into())
    }

    /// Where in the caller's memory a term lay, such as `uaddr + 2`.
    fn user_memory(&self, term: &Term) -> Option<String> {
        let Source::Memory(address) = term.source()? else { return None };
        (!is_kernel(address)).then(|| self.user_address(address))
    }

    fn user_address(&self, address: u64) -> String {
        let offsets = self.arguments.iter().map(|&argument| address.wrapping_sub(argument));
        let counted =
            offsets.enumerate().take(syscall::parameters(self.syscall).map_or(0, <[_]>::len));
        match counted.min_by_key(|&(_, offset)| offset) {
            Some((position, 0)) => self.argument(position),
            Some((position, offset @ ..ARGUMENT_REACH)) => {
                format!("{} + {offset}", self.argument(position))
            }
            _ => format!("{address:#x}"),
        }
    }

    /// What a term is itself, leaving aside its operands: each field that held it, and its source.
    pub fn operands(&self, term: &Term, mask: u64) -> Vec<Operand> {
        let operand = |origin, name| Operand { value: term.value, origin, name, argument: None };
        let mut operands = Vec::new();
        for (copy, field) in self.fields(term, mask) {
            let origin = provenance_of(&field);
            let value = self.whole(&field, copy, term.value);
            operands.push(Operand { value, ..operand(origin, Some(field.name)) });
        }
        if let Some(callee) = term.callee(self.tape) {
            operands.push(operand(
                Provenance::Result,
                Some(self.tape.frames[callee].function.name.clone()),
            ));
        }
        match (&term.shape, self.user_memory(term)) {
            (&Shape::Argument(position), _) => operands.push(Operand {
                value: self.arguments.get(position).copied().unwrap_or(term.value),
                argument: Some(position + 1),
                ..operand(Provenance::Argument, Some(self.argument(position)))
            }),
            (_, Some(place)) => operands.push(operand(Provenance::User, Some(place))),
            (Shape::Memory, _) if operands.is_empty() => {
                operands.push(operand(Provenance::Field, None))
            }
            (Shape::Constant, _) if operands.is_empty() => {
                operands.push(operand(Provenance::Constant, None))
            }
            _ => {}
        }
        operands
    }

    /// A whole value.
    pub fn value(&self, style: &Style, value: u64, size: u64) -> String {
        match style {
            Style::Field(field) => self.describe(&field.meaning, value),
            Style::Argument(position, _) => {
                syscall::format_argument(self.syscall, *position, &self.arguments, value)
            }
            Style::Typed(meaning) => self.describe(meaning, value),
            Style::Plain => self.plain(value, size),
        }
    }

    /// With the string that it points to, unless that lay on the stack, which has changed since.
    pub fn describe(&self, meaning: &Meaning, value: u64) -> String {
        if self.tape.is_on_stack(value, 0) {
            return self.types.format(meaning, value);
        }
        self.types.describe(meaning, value, self.memory)
    }

    /// A constant that a term is compared with.
    pub fn constant(&self, style: &Style, value: u64, size: u64) -> String {
        let value = match style {
            Style::Field(field) => field.align(value),
            Style::Argument(_, shift) => value << shift,
            _ => value,
        };
        self.value(style, value, size)
    }

    /// Bits that are picked from a term.
    pub fn mask(&self, style: &Style, mask: u64) -> String {
        match style {
            Style::Field(field) => self.types.format_mask(&field.meaning, field.align(mask)),
            Style::Argument(position, shift) => {
                syscall::format_mask(self.syscall, *position, &self.arguments, mask << shift)
            }
            Style::Typed(meaning) => self.types.format_mask(meaning, mask),
            Style::Plain if mask == 0 => "0".into(),
            Style::Plain => format!("{mask:#x}"),
        }
    }

    /// The name of a value that some bits of a member have together, such as `DCACHE_MISS_TYPE`.
    pub fn field_value(&self, style: &Style, mask: u64, value: u64) -> Option<String> {
        let Style::Field(field) = style else { return None };
        self.types.format_field(&field.meaning, field.align(mask), field.align(value))
    }

    pub fn is_unsigned_field(&self, term: &Term) -> bool {
        let type_id =
            self.fields(term, u64::MAX).next().and_then(|(_, field)| field.meaning.type_id);
        term.errno().is_none() && type_id.is_some_and(|id| self.types.kind_of(id) == Kind::Unsigned)
    }

    pub fn plain(&self, value: u64, size: u64) -> String {
        // Older kernels count their per-CPU symbols from 0.
        let symbol = self.types.symbol(value).filter(|_| is_kernel(value));
        match (symbol, signed(value, size.max(4))) {
            (Some(symbol), _) => symbol.to_string(),
            (_, small @ -4096..=65536) => small.to_string(),
            _ => format!("{value:#x}"),
        }
    }
}

pub fn provenance_of(field: &Field) -> Provenance {
    match field.origin {
        types::Origin::Global => Provenance::Global,
        types::Origin::Field => Provenance::Field,
    }
}

/// A member of an embedded struct is told from that struct, as the code that reads it sees it:
/// `inode->i_uid`, and not `shmem_inode_info->vfs_inode.i_uid`.
pub fn label_of(field: &Field) -> String {
    if field.name.ends_with("current_task") {
        return "current".into();
    }
    let is_embedded = match field.expression.split_once("->") {
        Some((_, path)) => path.contains('.') && !path.contains(['[', '>', '+']),
        None => false,
    };
    if is_embedded { field.name.replacen('.', "->", 1) } else { field.expression.clone() }
}
