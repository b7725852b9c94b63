//! Terms as C would write them.

use super::comparison::Comparison;
use super::names::{Named, Names, Style};
use super::term::{Shape, Term};
use crate::why::walk::arithmetic::{Operator, cut, signed};
use iced_x86::Mnemonic;

/// A longer expression is told by what went into it.
const MAX_EXPRESSION: usize = 90;
const COMPUTED: &str = "a computed value";
/// How deep addresses, and conditions that were turned into numbers, are spelled out.
const MAX_NESTING: u32 = 2;

/// Writes the expressions of one sentence.
pub struct Speller<'s> {
    names: &'s Names<'s>,
    /// Whose parameters give names.
    frame: usize,
    /// The value of each name that was used, such as `count = 512 (argument 3)`.
    pub details: Vec<String>,
    nesting: u32,
}

impl<'s> Speller<'s> {
    pub fn new(names: &'s Names<'s>, frame: usize) -> Self {
        Self { names, frame, details: Vec::new(), nesting: 0 }
    }

    /// `mask` has the bits of it that matter.
    pub fn name(&self, term: &Term, mask: u64) -> Option<Named> {
        let is_short =
            !term.operands().is_empty() && !term.is_constant() && term.leaves().len() <= 3;
        let parameter = || self.names.parameter(term, self.frame).filter(|_| !is_short);
        self.names.of(term, mask).or_else(parameter).or_else(|| self.unnamed_memory(term))
    }

    /// `*(file->private_data + 40)`, or as much as is known of where it lay.
    fn unnamed_memory(&self, term: &Term) -> Option<Named> {
        let tape = self.names.tape;
        let first = term.trail.as_ref().filter(|_| matches!(term.shape, Shape::Memory))?.first();
        let (address, start) =
            (term.address(tape).filter(|_| self.nesting == 0), first.cell.start());
        let mut inner =
            Speller { nesting: self.nesting + 1, ..Speller::new(self.names, self.frame) };
        let is_readable = |text: &String| {
            text.len() <= MAX_EXPRESSION / 2 && !text.contains("0xffff") && !text.contains(COMPUTED)
        };
        let place = address.as_ref().map(|address| inner.expression(address)).filter(is_readable);
        let base = address.as_ref().and_then(|address| self.names.base_of(address));
        let label = match (place, base.and_then(|base| self.names.of(base, u64::MAX))) {
            _ if tape.is_on_stack(start, first.read) => "a variable on the stack".into(),
            (Some(place), _) => format!("*({place})"),
            (None, Some(base)) => format!("*({} + ..)", base.label),
            (None, None) => format!("*({})", self.names.plain(start, 8)),
        };
        Some(Named { label, value: term.value, style: Style::Plain, remark: None })
    }

    /// Of two values that go by one name, the second is told as `another path->mnt`.
    pub fn second_side(&mut self, term: &Term, first: &str) -> String {
        match self.name(self.reduced(term), u64::MAX) {
            Some(named) if named.label == first => {
                self.mention(Named { label: format!("another {first}"), ..named }, term.size)
            }
            _ => self.side(term),
        }
    }

    /// Returns a term's label, and keeps its value for the details.
    pub fn mention(&mut self, named: Named, size: u64) -> String {
        let mut detail =
            format!("{} = {}", named.label, self.names.value(&named.style, named.value, size));
        if let Some(remark) = &named.remark {
            detail = format!("{detail} ({remark})");
        }
        if !self.details.contains(&detail) {
            self.details.push(detail);
        }
        named.label
    }

    /// A term without the outer operations that changed nothing, as in `x - 0` and `x & -1`.
    pub fn reduced<'t>(&self, term: &'t Term) -> &'t Term {
        let (Shape::Operation(operator, _), [left, right]) = (&term.shape, term.operands()) else {
            return term;
        };
        let is = |side: &Term, value| {
            !side.has_data()
                && side.value == cut(value, side.size)
                && self.name(side, u64::MAX).is_none()
        };
        // `address | address >> 63` keeps a user's address from being speculated on.
        let is_sign_of_left = matches!(right.shape, Shape::Operation(Operator::ShiftSigned, _))
            && right.value == 0
            && right.core().source() == left.source();
        let inner = match operator {
            _ if term.is_constant() || self.name(term, u64::MAX).is_some() => return term,
            Operator::Add | Operator::Or if is(left, 0) => right,
            Operator::Add | Operator::Subtract | Operator::Or if is(right, 0) => left,
            Operator::Or if is_sign_of_left => left,
            Operator::And if is(right, u64::MAX) => left,
            _ => return term,
        };
        self.reduced(inner)
    }

    /// Bits that are picked from a value, as an operand: `FMODE_READ`, `(A|B)` or `~(A|B)`.
    pub fn mask(&self, style: &Style, mask: u64, size: u64) -> String {
        let is_part = matches!(style, Style::Field(field) if !field.is_covered_by(size));
        let is_low_run = mask & mask.wrapping_add(1) == 0;
        if size >= 4 && !is_part && !is_low_run && u64::from(mask.count_ones()) > 6 * size {
            return format!("~{}", self.mask(style, cut(!mask, size), size));
        }
        let text = self.names.mask(style, mask);
        if text.contains('|') { format!("({text})") } else { text }
    }

    /// A whole expression.
    pub fn side(&mut self, term: &Term) -> String {
        let text = self.expression(term);
        if text.len() > MAX_EXPRESSION { COMPUTED.into() } else { text }
    }

    /// An operand of an operator.
    pub fn grouped(&mut self, term: &Term) -> String {
        let term = self.reduced(term);
        let is_simple =
            term.operands().len() < 2 || term.is_constant() || self.name(term, u64::MAX).is_some();
        let text = self.side(term);
        if is_simple { text } else { format!("({text})") }
    }

    fn expression(&mut self, term: &Term) -> String {
        let term = self.reduced(term);
        if let Some(named) = self.name(term, u64::MAX) {
            return self.mention(named, term.size);
        }
        match &term.shape {
            Shape::Operation(operator, operands) if !term.is_constant() => {
                self.operation(*operator, operands)
            }
            &Shape::Flag(step) => {
                self.nested(step).unwrap_or_else(|| self.names.plain(term.value, term.size))
            }
            _ => self.names.plain(term.value, term.size),
        }
    }

    fn operation(&mut self, operator: Operator, operands: &[Term]) -> String {
        let symbol = match operator {
            Operator::Add => "+",
            Operator::Subtract | Operator::Negate => "-",
            Operator::Multiply => "*",
            Operator::And => "&",
            Operator::Or => "|",
            Operator::Xor => "^",
            Operator::ShiftLeft => "<<",
            Operator::ShiftRight | Operator::ShiftSigned => ">>",
            Operator::Not => "~",
            Operator::Other(Mnemonic::Div | Mnemonic::Idiv) => "/",
            Operator::Other(mnemonic) => {
                // A rotation by 8 is how `ntohs` is compiled.
                let is_swap = matches!(operands, [value, by] if value.size == 2 && by.value == 8)
                    && matches!(mnemonic, Mnemonic::Rol | Mnemonic::Ror);
                let name =
                    if is_swap { "bswap".into() } else { format!("{mnemonic:?}").to_lowercase() };
                let shown = if is_swap { &operands[..1] } else { operands };
                let texts: Vec<_> = shown.iter().map(|operand| self.side(operand)).collect();
                return format!("{name}({})", texts.join(", "));
            }
        };
        match (operator, operands) {
            (Operator::Add, [left, right])
                if right.is_immediate()
                    && (-65536..0).contains(&signed(right.value, right.size)) =>
            {
                format!("{} - {}", self.grouped(left), -signed(right.value, right.size))
            }
            (Operator::And | Operator::Or | Operator::Xor, [left, right])
                if right.is_immediate() =>
            {
                let style = self.name(left, u64::MAX).map_or(Style::Plain, |named| named.style);
                let mut mask = self.mask(&style, right.value, right.size);
                if mask.len() > MAX_EXPRESSION * 2 / 3 {
                    mask = self.mask(&Style::Plain, right.value, right.size);
                }
                format!("{} {symbol} {mask}", self.grouped(left))
            }
            (_, [left, right, ..]) => {
                format!("{} {symbol} {}", self.grouped(left), self.grouped(right))
            }
            (_, [only]) => format!("{symbol}{}", self.grouped(only)),
            (_, []) => symbol.into(),
        }
    }

    /// The condition that a step turned into a number.
    fn nested(&mut self, step: usize) -> Option<String> {
        let comparison =
            Comparison::at(self.names.tape, step).filter(|_| self.nesting < MAX_NESTING)?;
        self.nesting += 1;
        let (left, right) = (self.side(&comparison.left), self.side(&comparison.right));
        self.nesting -= 1;
        Some(format!("[{left} {} {right}]", comparison.relation.symbol()))
    }
}
