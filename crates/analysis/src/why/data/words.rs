//! A condition as a sentence, with its operands.

use super::bits::Bits;
use super::call;
use super::comparison::{Comparison, Relation, Sign};
use super::condition::{Condition, Finding};
use super::expression::Speller;
use super::names::{Named, Names, Style};
use super::operands::Operands;
use super::term::{Shape, Term};
use super::trail::Source;
use crate::why::reason::{Operand, Provenance};
use crate::why::walk::arithmetic::{Operator, cut, signed};
use ptslice_decoder::syscall;
use ptslice_text::counted;

const MAX_DETAILS: usize = 4;

#[derive(Clone)]
pub struct Sentence {
    pub text: String,
    pub operands: Vec<Operand>,
}

/// Writes one sentence.
pub struct Writer<'w> {
    names: &'w Names<'w>,
    frame: usize,
    speller: Speller<'w>,
    operands: Operands,
}

impl<'w> Writer<'w> {
    pub fn new(names: &'w Names<'w>, step: usize) -> Self {
        let frame = names.tape.frame_of(step);
        Self { names, frame, speller: Speller::new(names, frame), operands: Operands::default() }
    }

    pub fn condition(mut self, condition: &Condition) -> Sentence {
        let function = &self.names.tape.frames[self.frame].function.name;
        let claim = match &condition.finding {
            Finding::Compared(comparison) => {
                let claim = self.comparison(comparison);
                match self.names.tape.rounds_ended_by(condition.step) {
                    Some(rounds) => {
                        format!("a loop ended after {}, as {claim}", counted(rounds, "round"))
                    }
                    None => claim,
                }
            }
            Finding::Switched(term) if condition.distance == 0 => {
                format!("{}, for which there is no case", self.statement(term))
            }
            Finding::Switched(term) => self.statement(term),
            Finding::Indexed(index) => {
                format!("{}, and a table has the result", self.statement(index))
            }
            Finding::Made(pointer) => format!("the pointer, {:#x}, was made here", pointer.value),
            Finding::Faulted(address) => self.fault(address),
            Finding::Dispatched(target) => self.dispatch(target),
            Finding::Value(term) => self.value(term),
            Finding::LookedUp(term, frame) => return self.returned(condition, term, *frame),
            Finding::Always => format!("{function} has no other result"),
            Finding::Unread => "a test whose operands are unknown came out this way".into(),
        };
        self.finish(claim)
    }

    /// `ns_capable(cap=CAP_SYS_ADMIN) returned false`
    pub fn returned(mut self, condition: &Condition, term: &Term, callee: usize) -> Sentence {
        let name = &self.names.tape.frames[callee].function.name;
        self.operands.push(Operand {
            value: term.value,
            origin: Provenance::Result,
            name: Some(name.clone()),
            argument: None,
        });
        let mut texts = Vec::new();
        for argument in call::arguments(self.names, callee) {
            argument.term.iter().for_each(|term| self.collect(term));
            argument.target.into_iter().for_each(|target| self.operands.push(target));
            texts.push(argument.text);
        }
        // A -1 may mean EPERM, or only "no".
        let style = self.names.result_style(callee);
        let mut value = match term.errno().map(|errno| (errno, syscall::errno_name(errno))) {
            Some((1, _)) => "-1".into(),
            Some((_, Some(errno))) => format!("-{errno}"),
            _ => self.names.value(&style, term.value, term.size),
        };
        if let Finding::Compared(Comparison { left, relation, right }) = &condition.finding
            && std::ptr::eq(left, term)
            && term.errno().is_none()
            && *relation != Relation::Equal
            && right.value != 0
        {
            self.collect(right);
            value = format!(
                "{value}, {} {}",
                in_words(*relation),
                self.names.constant(&style, right.value, left.size)
            );
        }
        self.finish(format!("{name}({}) returned {value}", texts.join(", ")))
    }

    fn finish(self, claim: String) -> Sentence {
        let details = &self.speller.details[..self.speller.details.len().min(MAX_DETAILS)];
        let text =
            if details.is_empty() { claim } else { format!("{claim}: {}", details.join(", ")) };
        Sentence { text, operands: self.operands.finish() }
    }

    fn collect(&mut self, term: &Term) {
        self.operands.add(self.names, term, u64::MAX);
    }

    fn comparison(&mut self, Comparison { left, relation, right }: &Comparison) -> String {
        if matches!(relation, Relation::Overflows | Relation::Fits) {
            self.collect(left);
            let verb = if *relation == Relation::Fits { "doesn't overflow" } else { "overflows" };
            return format!("{} {verb}", self.speller.side(left));
        }
        if let Some((first, second)) = self.difference(left, *relation, right) {
            let (left, right) = (first.clone(), second.clone());
            return self.comparison(&Comparison { left, relation: *relation, right });
        }
        if right.is_constant() && self.names.of(right, u64::MAX).is_none() {
            let claim = self.bit_test(left, *relation, right.value);
            let claim = claim.or_else(|| self.range(left, *relation, right));
            let claim = claim.unwrap_or_else(|| self.bounded(left, *relation, right));
            self.collect(right);
            return claim;
        }
        let sides = [left, right];
        // An empty list's head points to itself.
        if *relation == Relation::Equal
            && let Some(head) =
                sides.iter().find(|side| side.source() == Some(Source::Memory(side.value)))
            && let Some(named) = self.speller.name(head, u64::MAX)
        {
            self.collect(head);
            return format!("the list at {} is empty", named.label);
        }
        sides.iter().for_each(|side| self.collect(side));
        let first = self.speller.side(left);
        let second = self.speller.second_side(right, &first);
        let is_computed =
            |side: &&Term| !side.is_constant() && self.speller.name(side, u64::MAX).is_none();
        if sides.iter().any(is_computed) {
            let [first, second] = sides.map(|side| {
                let value = if relation.is_signed() {
                    signed(side.value, side.size) as u64
                } else {
                    side.value
                };
                self.names.plain(value, side.size)
            });
            self.speller.details.insert(0, format!("{first} {} {second}", relation.symbol()));
        }
        format!("{first} {} {second}", relation.symbol())
    }

    /// The operands of `a - b` or `a ^ b`, if that is only compared with 0.
    fn difference<'t>(
        &self,
        left: &'t Term,
        relation: Relation,
        right: &Term,
    ) -> Option<(&'t Term, &'t Term)> {
        let (Shape::Operation(Operator::Subtract | Operator::Xor, _), [first, second]) =
            (&left.shape, left.operands())
        else {
            return None;
        };
        let is_equality = matches!(relation, Relation::Equal | Relation::Unequal);
        let is_zero = right.is_immediate() && right.value == 0;
        let is_plain = !first.is_constant()
            && first.size == left.size
            && self.names.of(left, u64::MAX).is_none();
        (is_equality && is_zero && is_plain).then_some((first, second))
    }

    /// `sig is 100, outside 1 to 64`, which is compiled as `sig - 1 > 63`.
    fn range(&mut self, left: &Term, relation: Relation, bound: &Term) -> Option<String> {
        let (term, lowest) = match (&left.shape, left.operands()) {
            (Shape::Operation(Operator::Add, _), [term, by]) if by.is_immediate() => {
                (term, by.value.wrapping_neg())
            }
            (Shape::Operation(Operator::Subtract, _), [term, by]) if by.is_immediate() => {
                (term, by.value)
            }
            _ => return None,
        };
        let word = match relation {
            Relation::AtMost(Sign::Unsigned) => "within",
            Relation::Greater(Sign::Unsigned) => "outside",
            _ => return None,
        };
        let lowest = cut(lowest, left.size.min(term.size));
        if !bound.is_immediate()
            || signed(lowest, left.size) <= 0
            || self.names.of(left, u64::MAX).is_some()
        {
            return None;
        }
        let style = self.speller.name(term, u64::MAX)?.style;
        let [first, last] = [lowest, lowest.wrapping_add(bound.value)]
            .map(|end| self.names.constant(&style, end, left.size));
        Some(format!("{}, {word} {first} to {last}", self.statement(term)))
    }

    /// `fs->users is 2, not 1`
    fn bounded(&mut self, left: &Term, relation: Relation, bound: &Term) -> String {
        let statement = self.statement(left);
        if relation == Relation::Equal && bound.operands().is_empty()
            || relation == Relation::Unequal && bound.value == 0
        {
            return statement;
        }
        let style = self.speller.name(left, u64::MAX).map_or(Style::Plain, |named| named.style);
        let text = |value| self.names.constant(&style, value, left.size);
        // Compilers write `< 8` as `<= 7`.
        let next = bound.value.wrapping_add(1);
        let is_next_rounder = bound.is_immediate()
            && next > 1
            && (next.is_multiple_of(4) || next.is_multiple_of(10))
            && text(bound.value).starts_with(|first: char| first.is_ascii_digit());
        let (relation, value) = match relation {
            Relation::AtMost(sign) if is_next_rounder => (Relation::Less(sign), next),
            _ => (relation, bound.value),
        };
        let count = if bound.is_count() { "a count that has reached " } else { "" };
        format!("{statement}, {} {count}{}", in_words(relation), text(value))
    }

    /// `file->f_mode & FMODE_WRITE is 0`, if the term is some bits of another.
    fn bit_test(&mut self, left: &Term, relation: Relation, bound: u64) -> Option<String> {
        // The top bit of a byte, or of an unsigned member, is tested as its sign.
        let is_sign =
            matches!(relation, Relation::Less(Sign::Signed) | Relation::AtLeast(Sign::Signed))
                && bound == 0
                && (left.size < 4 || left.size == 4 && self.names.is_unsigned_field(left));
        let all = cut(u64::MAX, left.size);
        let mask = match relation {
            Relation::Equal | Relation::Unequal => all,
            _ if is_sign => 1 << (8 * left.size - 1),
            _ => return None,
        };
        let has_name = |term: &Term, mask| self.names.of(term, mask).is_some();
        // Flags that the callers put together from constants go by the parameter's name.
        let is_named = |term: &Term, mask| {
            has_name(term, mask)
                || term.is_made_of_conditions()
                    && !term.leaves().into_iter().any(|leaf| has_name(leaf, u64::MAX))
                    && self.names.parameter(term, self.frame).is_some()
        };
        let bits = Bits::of(left, mask, &is_named);
        let named = self.speller.name(bits.term, bits.mask);
        let is_part = left.size < 4
            && matches!(&named, Some(Named { style: Style::Field(field), .. }) if !field.is_whole);
        if bits.mask == all && !is_part {
            return None;
        }
        self.operands.add(self.names, bits.term, bits.mask);
        self.operands.push(Operand {
            value: bits.mask,
            origin: Provenance::Constant,
            name: None,
            argument: None,
        });
        let style = named.as_ref().map_or(Style::Plain, |named| named.style.clone());
        let subject = match named {
            // The bits are a whole bitfield.
            Some(named) if named.style.is_whole() && bits.mask != all => {
                return Some(self.named_statement(&named, left.size));
            }
            Some(named) => self.speller.mention(named, bits.term.size),
            None => self.speller.grouped(bits.term),
        };
        let text = |value| self.names.mask(&style, value);
        let (found, wanted) = (bits.term.value & bits.mask, bits.giving(bound));
        let mask = self.speller.mask(&style, bits.mask, bits.term.size);
        let field = |value| self.names.field_value(&style, bits.mask, value);
        let outcome = match (field(found), field(wanted)) {
            _ if bits.mask.is_power_of_two() => if found == 0 { "0" } else { "set" }.into(),
            (Some(name), _) if found == wanted || wanted == 0 => name,
            (Some(name), Some(other)) => format!("{name}, not {other}"),
            _ if found == wanted || wanted == 0 => text(found),
            _ => format!("{}, not {}", text(found), text(wanted)),
        };
        Some(format!("{subject} & {mask} is {outcome}"))
    }

    /// `fs->users is 2`
    fn statement(&mut self, term: &Term) -> String {
        self.collect(term);
        let term = self.speller.reduced(term);
        let value = self.names.plain(term.value, term.size);
        match self.speller.name(term, u64::MAX) {
            Some(named) => self.named_statement(&named, term.size),
            None if term.is_count() => format!("a loop's count is {value}"),
            None if term.is_constant() => {
                let errno = term.errno().filter(|&errno| errno > 1).and_then(syscall::errno_name);
                let value = errno.map_or(value, |name| format!("-{name}"));
                format!("a variable of the function is {value}")
            }
            None => format!("{} is {value}", self.speller.side(term)),
        }
    }

    fn named_statement(&self, named: &Named, size: u64) -> String {
        let value = self.names.value(&named.style, named.value, size);
        match &named.remark {
            Some(remark) => format!("{} ({remark}) is {value}", named.label),
            None => format!("{} is {value}", named.label),
        }
    }

    /// Of what a function computed for its result.
    fn value(&mut self, term: &Term) -> String {
        let test = term.layers().map(Term::unnamed).find_map(|layer| match layer.shape {
            Shape::Operation(Operator::And, _) => {
                self.bit_test(&layer, Relation::Equal, layer.value)
            }
            _ => None,
        });
        test.unwrap_or_else(|| self.statement(&term.unnamed()))
    }

    fn fault(&mut self, address: &Term) -> String {
        self.collect(address);
        if address.has_data() || address.core().callee(self.names.tape).is_some() {
            return format!(
                "the access to {} at {:#x} faulted",
                self.speller.side(address),
                address.value
            );
        }
        format!("the access at {:#x} faulted", address.value)
    }

    fn dispatch(&mut self, target: &Term) -> String {
        let entry = target.address(self.names.tape);
        match entry.as_ref().map(Term::indexes).as_deref() {
            Some([index]) if self.names.of(target, u64::MAX).is_none() => {
                format!(
                    "{}, which a table sends to {}",
                    self.statement(index),
                    self.names.plain(target.value, 8)
                )
            }
            _ => {
                let statement = self.statement(target);
                // A table of operations never changes, so the pointer to it is the cause.
                let table = entry.as_ref().and_then(|entry| self.names.base_of(entry));
                match table.filter(|table| self.names.types.symbol(table.value).is_some()) {
                    Some(table) => format!("{}, and {statement}", self.statement(table)),
                    None => statement,
                }
            }
        }
    }
}

fn in_words(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "like",
        Relation::Unequal => "not",
        Relation::Less(_) => "below",
        Relation::AtMost(_) | Relation::Fits => "not above",
        Relation::Greater(_) | Relation::Overflows => "above",
        Relation::AtLeast(_) => "not below",
    }
}
