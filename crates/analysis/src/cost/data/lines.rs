//! The distinct cache lines that a window read, or wrote, and what lay in them.

use crate::cost::footprint::{LINE, PAGE};
use crate::cost::tally::Spot;
use crate::types::{Labels, Origin};
use crate::values::{Access, Executed};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Further lines are counted, at one bit each, and get no name.
const MAX_NAMED: usize = 1 << 17;
/// A kernel stack is this large, and aligned to it.
const STACK: u64 = 16 << 10;

#[derive(Default)]
pub struct DataLines {
    /// By address, over the size of a line.
    pub named: FxHashMap<u64, Line>,
    /// A bit for each further line, by page.
    pages: FxHashMap<u64, u64>,
    /// How many of those each instruction was the first to touch.
    pub unnamed: FxHashMap<Spot, u64>,
}

pub struct Line {
    /// The first instruction that touched it on each CPU, in order.
    pub first: Vec<(u32, Spot)>,
    is_stack: bool,
    /// A bit for each byte that was touched.
    bytes: u64,
    /// Those that reached further bytes.
    touches: Vec<Touch>,
}

/// The part of an access that lies in one line.
#[derive(Clone, Copy)]
struct Touch {
    index: u64,
    address: u64,
    size: u64,
}

/// What lay in a line, as far as that is certain.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contents {
    /// `struct file`, a variable, or `the stack`.
    pub holder: Option<Arc<str>>,
    /// `file.f_mode, file.f_op`.
    pub fields: Option<Arc<str>>,
}

impl DataLines {
    pub fn add(&mut self, executed: &Executed, access: &Access, spot: Spot) {
        let last = access.address.saturating_add(access.size.saturating_sub(1));
        for number in access.address / LINE..=last / LINE {
            if self.named.len() == MAX_NAMED && !self.named.contains_key(&number) {
                self.add_unnamed(number, spot);
                continue;
            }
            let address = access.address.max(number * LINE);
            let size = last.min(number * LINE + (LINE - 1)) - address + 1;
            let line = self.named.entry(number).or_insert_with(|| Line::new(executed, address));
            line.add(Touch { index: executed.index, address, size }, executed.cpu, spot);
        }
    }

    fn add_unnamed(&mut self, number: u64, spot: Spot) {
        let lines = PAGE / LINE;
        let (page, bit) = (self.pages.entry(number / lines).or_default(), 1 << (number % lines));
        if *page & bit == 0 {
            *page |= bit;
            *self.unnamed.entry(spot).or_default() += 1;
        }
    }
}

impl Line {
    fn new(executed: &Executed, address: u64) -> Self {
        let top = executed.before.get(iced_x86::Register::RSP);
        let is_stack = top.is_some_and(|top| top / STACK == address / STACK);
        Self { first: Vec::new(), is_stack, bytes: 0, touches: Vec::new() }
    }

    fn add(&mut self, touch: Touch, cpu: u32, spot: Spot) {
        if self.first.iter().all(|&(known, _)| known != cpu) {
            self.first.push((cpu, spot));
        }
        let bytes = u64::MAX >> (LINE - touch.size) << (touch.address % LINE);
        if bytes & !self.bytes != 0 && !self.is_stack {
            self.bytes |= bytes;
            self.touches.push(touch);
        }
    }

    /// A line that two objects share counts for the one that was touched first.
    pub fn contents(&self, number: u64, labels: &Labels<'_>) -> Contents {
        if self.is_stack || is_users(number) {
            let holder = if self.is_stack { "the stack" } else { "user memory" };
            return Contents { holder: Some(holder.into()), fields: None };
        }
        let (mut holder, mut fields) = (None, Vec::new());
        for &Touch { index, address, size } in &self.touches {
            let field = labels.field(index, address, size);
            holder = holder.or_else(|| match labels.object(index, address) {
                Some(object) => Some(format!("struct {}", object.name)),
                None => {
                    let variable = field.as_ref().filter(|field| field.origin == Origin::Global)?;
                    variable.name.split(['+', '.', '[']).next().map(String::from)
                }
            });
            if let Some(field) =
                field.filter(|field| fields.iter().all(|(_, name)| *name != field.name))
            {
                fields.push((address, field.name));
            }
        }
        fields.sort();
        let names = fields.into_iter().map(|(_, name)| name);
        let fields = names.reduce(|all, name| format!("{all}, {name}"));
        Contents { holder: holder.map(Into::into), fields: fields.map(Into::into) }
    }
}

/// Whether the line of this number lies in the lower half of the address space.
pub fn is_users(number: u64) -> bool {
    (number * LINE) as i64 >= 0
}
