//! A condition as a sentence, with its operands.

use super::comparison::{Comparison, Relation, Sign};
use super::condition::{Condition, Finding};
use super::names::{Named, Names, Style};
use super::term::{Shape, Term};
use crate::why::reason::{Operand, Provenance};
use crate::why::walk::arithmetic::{Operator, cut, signed};
use iced_x86::Mnemonic;

/// A longer expression is told by what went into it.
const MAX_EXPRESSION: usize = 90;
const MAX_DETAILS: usize = 4;
const MAX_OPERANDS: usize = 16;
/// How deep conditions that were turned into numbers are spelled out.
const MAX_NESTING: u32 = 3;

#[derive(Clone, Default)]
pub struct Sentence {
    pub text: String,
    pub operands: Vec<Operand>,
}

/// Writes one sentence.
pub struct Writer<'w> {
    names: &'w Names<'w>,
    frame: usize,
    /// Such as `count = 512 (argument 3)`.
    details: Vec<String>,
    operands: Vec<Operand>,
    nesting: u32,
}

/// Some bits of a term: `(term >> shift) & (mask >> shift)`.
struct Bits<'t> {
    term: &'t Term,
    mask: u64,
    shift: u64,
}

impl<'w> Writer<'w> {
    pub fn new(names: &'w Names<'w>, step: usize) -> Self {
        Self {
            names,
            frame: names.tape.frame_of(step),
            details: Vec::new(),
            operands: Vec::new(),
            nesting: 0,
        }
    }

    pub fn condition(mut self, condition: &Condition) -> Sentence {
        let function = &self.names.tape.frames[self.frame].function.name;
        let claim = match &condition.finding {
            Finding::Compared(comparison) => self.comparison(comparison),
            Finding::Unmatched(term) => {
                format!("{}, for which there is no case", self.statement(term))
            }
            Finding::Faulted(address) => self.fault(address),
            Finding::Dispatched(target) => self.dispatch(target),
            Finding::Value(term) => self.value(term),
            Finding::Always => format!("{function} has no other result"),
            Finding::Unread => "a test whose operands are unknown came out this way".into(),
        };
        self.finish(claim)
    }

    /// `ns_capable(cap=10) returned false`
    pub fn returned(mut self, term: &Term, callee: usize) -> Sentence {
        let name = &self.names.tape.frames[callee].function.name;
        let (operand, mut texts) = (Some(name.clone()), Vec::new());
        self.operands.push(Operand {
            value: term.value,
            origin: Provenance::Result,
            name: operand,
            argument: None,
        });
        for (text, argument) in self.names.plain_arguments(callee) {
            self.collect(&argument, u64::MAX);
            texts.push(text);
        }
        let value = self.names.value(&self.names.result_style(callee), term.value, term.size);
        self.finish(format!("{name}({}) returned {value}", texts.join(", ")))
    }

    fn finish(mut self, mut text: String) -> Sentence {
        self.details.truncate(MAX_DETAILS);
        if !self.details.is_empty() {
            text = format!("{text}: {}", self.details.join(", "));
        }
        // Constants are the first to go.
        self.operands.sort_by_key(|operand| operand.origin == Provenance::Constant);
        self.operands.truncate(MAX_OPERANDS);
        Sentence { text, operands: self.operands }
    }

    fn comparison(&mut self, Comparison { left, relation, right }: &Comparison) -> String {
        if right.is_constant()
            && let Some(claim) = self.bit_test(left, *relation, right.value)
        {
            return claim;
        }
        self.collect(left, u64::MAX);
        self.collect(right, u64::MAX);
        if matches!(relation, Relation::Overflows | Relation::Fits) {
            let verb = if *relation == Relation::Fits { "doesn't overflow" } else { "overflows" };
            return format!("{} {verb}", self.side(left));
        }
        if right.is_constant()
            && self.names.of(right, u64::MAX).is_none()
            && let Some(named) = self.name(left, u64::MAX)
        {
            let bound = self.names.constant(&named.style, right.value, left.size);
            let (label, value) =
                (labelled(&named), self.names.value(&named.style, named.value, left.size));
            return match relation {
                Relation::Equal => format!("{label} is {value}"),
                _ => format!("{label} is {value}, {} {bound}", in_words(*relation)),
            };
        }
        let (symbol, texts) = (symbol_of(*relation), [self.side(left), self.side(right)]);
        if [left, right]
            .iter()
            .any(|side| !side.is_constant() && self.name(side, u64::MAX).is_none())
        {
            let values = [left, right].map(|side| self.names.plain(side.value, side.size));
            self.details.insert(0, format!("{} {symbol} {}", values[0], values[1]));
        }
        format!("{} {symbol} {}", texts[0], texts[1])
    }

    /// `file->f_mode & FMODE_WRITE is 0`, if the term is some bits of another.
    fn bit_test(&mut self, left: &Term, relation: Relation, bound: u64) -> Option<String> {
        let is_sign =
            matches!(relation, Relation::Less(Sign::Signed) | Relation::AtLeast(Sign::Signed));
        let bits = match relation {
            Relation::Equal | Relation::Unequal => self.bits(left, cut(u64::MAX, left.size)),
            // A byte's top bit is tested as its sign.
            _ if is_sign && bound == 0 && left.size < 4 => {
                self.bits(left, 1 << (8 * left.size - 1))
            }
            _ => return None,
        };
        let named = self.name(bits.term, bits.mask);
        let is_bitfield = matches!(&named, Some(Named { style: Style::Field(field), .. }) if field.is_whole && field.align(bits.mask) != bits.mask);
        if std::ptr::eq(bits.term, left) && !is_sign {
            return None;
        }
        self.collect(bits.term, bits.mask);
        self.collect_mask(left, bits.term);
        let style = named.as_ref().map_or(Style::Plain, |named| named.style.clone());
        if let Some(named) = named.as_ref().filter(|_| is_bitfield) {
            return Some(format!(
                "{} is {}",
                labelled(named),
                self.names.value(&style, named.value, left.size)
            ));
        }
        let subject = match named {
            Some(named) => self.mention(named, bits.term.size),
            None => self.grouped(bits.term),
        };
        let (mask, found) = (self.names.mask(&style, bits.mask), bits.term.value & bits.mask);
        let mask = if mask.contains('|') { format!("({mask})") } else { mask };
        let outcome = match (bound, found) {
            (0, 0) => "0".into(),
            (0, _) if bits.mask.is_power_of_two() => "set".into(),
            (0, _) => self.names.mask(&style, found),
            _ if relation == Relation::Equal => self.names.mask(&style, found),
            _ => format!(
                "{}, not {}",
                self.names.mask(&style, found),
                self.names.mask(&style, bound << bits.shift)
            ),
        };
        Some(format!("{subject} & {mask} is {outcome}"))
    }

    /// Takes off the masks and shifts that pick `mask` from a term.
    fn bits<'t>(&self, term: &'t Term, mask: u64) -> Bits<'t> {
        let whole = Bits { term, mask, shift: 0 };
        let (Shape::Operation(operator, operands), Some(inner)) = (&term.shape, term.adjusted())
        else {
            return whole;
        };
        let Some(fixed) = operands.iter().find(|operand| !std::ptr::eq(*operand, inner)) else {
            return whole;
        };
        match operator {
            _ if self.names.of(term, mask).is_some() => whole,
            Operator::And => self.bits(inner, mask & fixed.value),
            Operator::ShiftRight | Operator::ShiftSigned if std::ptr::eq(inner, &operands[0]) => {
                let count = fixed.value % 64;
                let bits = self.bits(inner, cut(mask << count, inner.size));
                Bits { shift: bits.shift + count, ..bits }
            }
            _ => whole,
        }
    }

    /// Notes the constants between a term and the one that it picks bits from.
    fn collect_mask(&mut self, outer: &Term, inner: &Term) {
        for layer in outer.layers().take_while(|layer| !std::ptr::eq(*layer, inner)) {
            for constant in layer.operands().iter().filter(|operand| operand.is_constant()) {
                self.collect(constant, u64::MAX);
            }
        }
    }

    /// `fs->users is 2`
    fn statement(&mut self, term: &Term) -> String {
        self.collect(term, u64::MAX);
        match self.name(term, u64::MAX) {
            Some(named) => format!(
                "{} is {}",
                labelled(&named),
                self.names.value(&named.style, named.value, term.size)
            ),
            None => format!("{} is {}", self.side(term), self.names.plain(term.value, term.size)),
        }
    }

    /// Of what a function computed for its result.
    fn value(&mut self, term: &Term) -> String {
        let mut layers = term.layers().map(Term::unnamed);
        let test = layers.find_map(|layer| {
            let is_masked = matches!(layer.shape, Shape::Operation(Operator::And, _));
            if is_masked { self.bit_test(&layer, Relation::Equal, 0) } else { None }
        });
        test.unwrap_or_else(|| self.statement(&term.unnamed()))
    }

    fn fault(&mut self, address: &Term) -> String {
        self.collect(address, u64::MAX);
        let text = self.side(address);
        format!("the access to {text}, at {:#x}, faulted", address.value)
    }

    fn dispatch(&mut self, target: &Term) -> String {
        let goal = self.names.plain(target.value, 8);
        match (self.name(target, u64::MAX), target.address(self.names.tape)) {
            (None, Some(entry)) => {
                self.collect(&entry, u64::MAX);
                format!("the table's entry at {} is {goal}", self.side(&entry))
            }
            _ => self.statement(target),
        }
    }

    fn name(&self, term: &Term, mask: u64) -> Option<Named> {
        let is_spelled_out = matches!(term.shape, Shape::Operation(..))
            && !term.is_constant()
            && term.leaves().len() <= 3;
        self.names
            .of(term, mask)
            .or_else(|| if is_spelled_out { None } else { self.names.parameter(term, self.frame) })
    }

    /// Returns a term's label, and keeps its value for the details.
    fn mention(&mut self, named: Named, size: u64) -> String {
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

    /// A whole expression.
    fn side(&mut self, term: &Term) -> String {
        let text = self.expression(term);
        if text.len() > MAX_EXPRESSION { "a computed value".into() } else { text }
    }

    /// An operand of an operator.
    fn grouped(&mut self, term: &Term) -> String {
        let is_simple =
            term.operands().len() < 2 || term.is_constant() || self.name(term, u64::MAX).is_some();
        let text = self.side(term);
        if is_simple { text } else { format!("({text})") }
    }

    fn expression(&mut self, term: &Term) -> String {
        if let Some(named) = self.name(term, u64::MAX) {
            return self.mention(named, term.size);
        }
        match &term.shape {
            Shape::Operation(operator, operands) if !term.is_constant() => {
                self.operation(*operator, operands)
            }
            Shape::Memory => self.unnamed_memory(term),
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
                    && (-4096..0).contains(&signed(right.value, right.size)) =>
            {
                format!("{} - {}", self.grouped(left), -signed(right.value, right.size))
            }
            (Operator::And | Operator::Or | Operator::Xor, [left, right])
                if right.is_immediate() =>
            {
                let style = self.name(left, u64::MAX).map_or(Style::Plain, |named| named.style);
                format!("{} {symbol} {}", self.grouped(left), self.names.mask(&style, right.value))
            }
            (_, [left, right, ..]) => {
                format!("{} {symbol} {}", self.grouped(left), self.grouped(right))
            }
            (_, [only]) => format!("{symbol}{}", self.grouped(only)),
            (_, []) => symbol.into(),
        }
    }

    /// `*(file->private_data + 40)`
    fn unnamed_memory(&mut self, term: &Term) -> String {
        let details = self.details.len();
        let mut place = None;
        if self.nesting == 0
            && let Some(address) = term.address(self.names.tape)
        {
            self.nesting += 1;
            place = Some(self.expression(&address)).filter(|text| text.len() <= MAX_EXPRESSION / 2);
            self.nesting -= 1;
        }
        self.details.truncate(details);
        let start = term.trail.as_ref().map_or(0, |trail| trail.first().cell.start());
        let label = format!("*({})", place.unwrap_or_else(|| self.names.plain(start, 8)));
        self.mention(
            Named { label, value: term.value, style: Style::Plain, remark: None },
            term.size,
        )
    }

    /// The condition that a step turned into a number.
    fn nested(&mut self, step: usize) -> Option<String> {
        let comparison =
            Comparison::at(self.names.tape, step).filter(|_| self.nesting < MAX_NESTING)?;
        self.nesting += 1;
        let (left, right) = (self.side(&comparison.left), self.side(&comparison.right));
        self.nesting -= 1;
        Some(format!("[{left} {} {right}]", symbol_of(comparison.relation)))
    }

    /// Notes a term's operands, down to its origins.
    fn collect(&mut self, term: &Term, mask: u64) {
        for operand in self.names.operands(term, mask) {
            if !self.operands.contains(&operand) {
                self.operands.push(operand);
            }
        }
        if !term.is_constant() {
            term.operands().iter().for_each(|operand| self.collect(operand, u64::MAX));
        }
        if self.nesting >= MAX_NESTING {
            return;
        }
        self.nesting += 1;
        if let Shape::Flag(step) = term.shape
            && let Some(comparison) = Comparison::at(self.names.tape, step)
        {
            self.collect(&comparison.left, u64::MAX);
            self.collect(&comparison.right, u64::MAX);
        }
        // What picked an entry of a table counts as much as the entry.
        if let Some(address) = term.address(self.names.tape) {
            for index in indexes(&address) {
                self.collect(index, u64::MAX);
            }
        }
        self.nesting -= 1;
    }
}

/// The terms that are scaled in an address.
fn indexes(address: &Term) -> Vec<&Term> {
    match &address.shape {
        Shape::Operation(Operator::Add, parts) => parts.iter().flat_map(indexes).collect(),
        Shape::Operation(Operator::Multiply | Operator::ShiftLeft, _) if !address.is_constant() => {
            vec![address.core()]
        }
        _ => Vec::new(),
    }
}

fn labelled(named: &Named) -> String {
    match &named.remark {
        Some(remark) => format!("{} ({remark})", named.label),
        None => named.label.clone(),
    }
}

fn symbol_of(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "==",
        Relation::Unequal => "!=",
        Relation::Less(_) => "<",
        Relation::AtMost(_) | Relation::Fits => "<=",
        Relation::Greater(_) | Relation::Overflows => ">",
        Relation::AtLeast(_) => ">=",
    }
}

fn in_words(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "which is",
        Relation::Unequal => "not",
        Relation::Less(_) => "below",
        Relation::AtMost(_) | Relation::Fits => "not above",
        Relation::Greater(_) | Relation::Overflows => "above",
        Relation::AtLeast(_) => "not below",
    }
}
