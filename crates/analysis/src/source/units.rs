//! Reads only the compilation units that are asked about. A kernel has thousands, and merely
//! indexing them all takes 350 MB.

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, DwarfSections, EndianSlice, LittleEndian, Section};
use gimli::{Reader as _, UnitHeader};
use std::cell::OnceCell;
use std::ops::Range;

pub type Reader = EndianSlice<'static, LittleEndian>;
type Lazy = OnceCell<Option<Box<Context<Reader>>>>;

pub struct Units {
    sections: DwarfSections<Reader>,
    shared: Option<DwarfSections<Reader>>,
    /// In order of address, each with an index into `alone`.
    ranges: Vec<(Range<u64>, usize)>,
    alone: Vec<(DebugInfoOffset, Lazy)>,
    /// For code that `.debug_aranges` leaves out, and for units that refer to others.
    all: Lazy,
    are_ranges_whole: OnceCell<bool>,
}

impl Units {
    pub fn new(
        sections: DwarfSections<Reader>,
        shared: Option<DwarfSections<Reader>>,
    ) -> gimli::Result<Self> {
        let dwarf = sections.borrow(|section| *section);
        dwarf.units().next()?;
        let (mut ranges, mut alone) = (Vec::new(), Vec::new());
        let mut headers = dwarf.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin..entry.range().end, alone.len()));
            }
            alone.push((header.debug_info_offset(), OnceCell::new()));
        }
        ranges.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        Ok(Self {
            sections,
            shared,
            ranges,
            alone,
            all: OnceCell::new(),
            are_ranges_whole: OnceCell::new(),
        })
    }

    /// What knows about an address, unless the debug information is damaged.
    pub fn context(&self, address: u64) -> Option<&Context<Reader>> {
        let before = &self.ranges[..self.ranges.partition_point(|found| found.0.start <= address)];
        let found = before.last().filter(|found| found.0.contains(&address));
        // A kernel has code that is in no unit, such as the trampolines of static calls.
        if found.is_none() && self.are_ranges_whole() {
            return None;
        }
        let alone = found.and_then(|found| {
            let (offset, context) = &self.alone[found.1];
            context.get_or_init(|| context_of(self.only(*offset)?)).as_deref()
        });
        alone.or_else(|| self.all.get_or_init(|| context_of(self.dwarf())).as_deref())
    }

    fn are_ranges_whole(&self) -> bool {
        *self.are_ranges_whole.get_or_init(|| {
            // Where ranges overlap, the last one that starts before an address may not hold it.
            let overlap = self.ranges.windows(2).any(|pair| pair[0].0.end > pair[1].0.end);
            let mut listed: Vec<_> = self.alone.iter().map(|unit| unit.0).collect();
            listed.sort_unstable();
            !overlap && has_unlisted_code(&self.dwarf(), &listed) == Ok(false)
        })
    }

    /// As if the file had no other unit; `None` if this one can't do without them.
    fn only(&self, offset: DebugInfoOffset) -> Option<Dwarf<Reader>> {
        let dwarf = self.dwarf();
        let header = dwarf.debug_info.header_from_offset(offset).ok()?;
        if may_refer_to_others(&dwarf, &header).ok()? && refers_to_others(&dwarf, &header).ok()? {
            return None;
        }
        let rest = dwarf.debug_info.reader().slice().get(offset.0..)?;
        let unit = Reader::new(rest.get(..header.length_including_self())?, LittleEndian);
        Some(Dwarf { debug_info: unit.into(), debug_aranges: Default::default(), ..dwarf })
    }

    pub fn dwarf(&self) -> Dwarf<Reader> {
        self.sections.borrow_with_sup(self.shared.as_ref(), |section| *section)
    }
}

/// By its table of abbreviations, which is far shorter than its entries. Units may share a table.
fn may_refer_to_others(dwarf: &Dwarf<Reader>, unit: &UnitHeader<Reader>) -> gimli::Result<bool> {
    let mut table = *dwarf.debug_abbrev.reader();
    table.skip(unit.debug_abbrev_offset().0)?;
    // Each has a code, a tag, whether it has children, and then its attributes' names and forms.
    while table.read_uleb128()? != 0 {
        table.skip_leb128()?;
        table.skip(1)?;
        loop {
            table.skip_leb128()?;
            match gimli::DwForm(table.read_uleb128_u16()?) {
                gimli::DW_FORM_null => break,
                gimli::DW_FORM_ref_addr => return Ok(true),
                gimli::DW_FORM_implicit_const => table.skip_leb128()?,
                _ => {}
            }
        }
    }
    Ok(false)
}

fn refers_to_others(dwarf: &Dwarf<Reader>, unit: &UnitHeader<Reader>) -> gimli::Result<bool> {
    let abbreviations = dwarf.abbreviations(unit)?;
    let mut entries = unit.entries_raw(&abbreviations, None)?;
    while !entries.is_empty() {
        let Some(entry) = entries.read_abbreviation()? else { continue };
        if entry.attributes().iter().any(|spec| spec.form() == gimli::DW_FORM_ref_addr) {
            return Ok(true);
        }
        entries.skip_attributes(entry.attributes())?;
    }
    Ok(false)
}

/// Whether a unit that has code is missing from `listed`, which is in order.
fn has_unlisted_code(dwarf: &Dwarf<Reader>, listed: &[DebugInfoOffset]) -> gimli::Result<bool> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let offset = header.debug_info_offset();
        if offset.is_none_or(|offset| listed.binary_search(&offset).is_err())
            && dwarf.unit_ranges(&dwarf.unit(header)?)?.next()?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn context_of(dwarf: Dwarf<Reader>) -> Option<Box<Context<Reader>>> {
    Context::from_dwarf(dwarf).ok().map(Box::new)
}
