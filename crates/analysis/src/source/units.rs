//! Reads only the compilation units that are asked about. A kernel has thousands, and merely
//! indexing them all takes 350 MB.

use addr2line::Context;
use gimli::{DebugInfoOffset, Dwarf, DwarfSections, EndianSlice, LittleEndian, Section};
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
        Ok(Self { sections, shared, ranges, alone, all: OnceCell::new() })
    }

    /// What knows about an address, unless the debug information is damaged.
    pub fn context(&self, address: u64) -> Option<&Context<Reader>> {
        let before = &self.ranges[..self.ranges.partition_point(|found| found.0.start <= address)];
        let alone = before.last().filter(|found| found.0.contains(&address)).and_then(|found| {
            let (offset, context) = &self.alone[found.1];
            context.get_or_init(|| context_of(self.only(*offset)?)).as_deref()
        });
        alone.or_else(|| self.all.get_or_init(|| context_of(self.dwarf())).as_deref())
    }

    /// As if the file had no other unit; `None` if this one can't do without them.
    fn only(&self, offset: DebugInfoOffset) -> Option<Dwarf<Reader>> {
        let dwarf = self.dwarf();
        let header = dwarf.debug_info.header_from_offset(offset).ok()?;
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        while !entries.is_empty() {
            let Some(entry) = entries.read_abbreviation().ok()? else { continue };
            if entry.attributes().iter().any(|spec| spec.form() == gimli::DW_FORM_ref_addr) {
                return None;
            }
            entries.skip_attributes(entry.attributes()).ok()?;
        }
        let rest = dwarf.debug_info.reader().slice().get(offset.0..)?;
        let unit = Reader::new(rest.get(..header.length_including_self())?, LittleEndian);
        Some(Dwarf { debug_info: unit.into(), debug_aranges: Default::default(), ..dwarf })
    }

    pub fn dwarf(&self) -> Dwarf<Reader> {
        self.sections.borrow_with_sup(self.shared.as_ref(), |section| *section)
    }
}

fn context_of(dwarf: Dwarf<Reader>) -> Option<Box<Context<Reader>>> {
    Context::from_dwarf(dwarf).ok().map(Box::new)
}
