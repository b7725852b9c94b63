//! Writing DWARF 4: units of entries, and a rule for unwinding.

use super::elf::DebugSection;
use crate::types::TypeId;
use gimli::X86_64;
use gimli::constants::*;
use ptslice_text::printable;
use rustc_hash::FxHashMap;
use std::ops::Range;

const VERSION: u16 = 4;
const ADDRESS_SIZE: u8 = 8;

pub enum Value<'a> {
    /// The attribute is left out, as it is for an empty text.
    Absent,
    Text(&'a str),
    Unsigned(u64),
    Signed(i64),
    Address(u64),
    Flag,
    Type(TypeId),
    /// The location of a variable at this address.
    At(u64),
    /// The location of a value that is in this register, by DWARF's number, while this code runs.
    InRegister(u8, Range<u64>),
}

#[derive(Default)]
pub struct Writer {
    info: Vec<u8>,
    abbreviations: Vec<u8>,
    locations: Vec<u8>,
    /// By the bytes of an abbreviation, of which `abbreviation` has the last entry's.
    codes: FxHashMap<Vec<u8>, u64>,
    abbreviation: Vec<u8>,
    /// In the open unit: where each type's entry is, and where each reference to a type.
    offsets: FxHashMap<TypeId, usize>,
    references: Vec<(usize, TypeId)>,
}

impl Writer {
    /// A reference to a type that `fill` doesn't define goes to void, which it must.
    pub fn unit(&mut self, name: &str, fill: impl FnOnce(&mut Self)) {
        let start = self.info.len();
        self.info.extend([&[0; 4][..], &VERSION.to_le_bytes(), &[0; 4], &[ADDRESS_SIZE]].concat());
        let language = (DW_AT_language, Value::Unsigned(DW_LANG_C11.0.into()));
        let base = (DW_AT_low_pc, Value::Address(0));
        self.open(DW_TAG_compile_unit, &[(DW_AT_name, Value::Text(name)), language, base]);
        fill(self);
        self.close();

        let length = self.info.len() - start - 4;
        let mut set = |at: usize, number: usize| {
            self.info[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
        };
        set(start, length);
        let void = self.offsets[&TypeId::VOID];
        for (at, id) in self.references.drain(..) {
            set(at, self.offsets.get(&id).unwrap_or(&void) - start);
        }
        self.offsets.clear();
    }

    /// The next entry is this type's.
    pub fn define(&mut self, id: TypeId) {
        self.offsets.insert(id, self.info.len());
    }

    pub fn leaf(&mut self, tag: DwTag, attributes: &[(DwAt, Value<'_>)]) {
        self.entry(tag, DW_CHILDREN_no, attributes);
    }

    /// The entries until [`Self::close`] are its children.
    pub fn open(&mut self, tag: DwTag, attributes: &[(DwAt, Value<'_>)]) {
        self.entry(tag, DW_CHILDREN_yes, attributes);
    }

    pub fn close(&mut self) {
        self.info.push(0);
    }

    pub fn finish(mut self) -> Vec<DebugSection> {
        self.abbreviations.push(0);
        vec![
            DebugSection { name: ".debug_info", bytes: self.info },
            DebugSection { name: ".debug_abbrev", bytes: self.abbreviations },
            DebugSection { name: ".debug_loc", bytes: self.locations },
        ]
    }

    fn entry(&mut self, tag: DwTag, children: DwChildren, attributes: &[(DwAt, Value<'_>)]) {
        let given = attributes
            .iter()
            .filter(|(_, value)| !matches!(value, Value::Absent | Value::Text("")));
        self.abbreviation.clear();
        leb128(&mut self.abbreviation, tag.0.into());
        self.abbreviation.push(children.0);
        for (name, value) in given.clone() {
            leb128(&mut self.abbreviation, name.0.into());
            leb128(&mut self.abbreviation, value.form().0.into());
        }
        let known = self.codes.get(&self.abbreviation).copied();
        let code = known.unwrap_or_else(|| self.add_abbreviation());
        leb128(&mut self.info, code);
        given.for_each(|(_, value)| self.write(value));
    }

    fn add_abbreviation(&mut self) -> u64 {
        let code = self.codes.len() as u64 + 1;
        self.codes.insert(self.abbreviation.clone(), code);
        leb128(&mut self.abbreviations, code);
        self.abbreviations.extend(self.abbreviation.iter().chain(&[0, 0]));
        code
    }

    fn write(&mut self, value: &Value<'_>) {
        let Self { info, locations, .. } = self;
        match *value {
            Value::Text(text) => {
                info.extend_from_slice(printable(text).as_bytes());
                info.push(0);
            }
            Value::Unsigned(number) => leb128(info, number),
            Value::Signed(number) => info.extend(number.to_le_bytes()),
            Value::Address(address) => info.extend(address.to_le_bytes()),
            Value::Absent | Value::Flag => {}
            Value::Type(id) => {
                self.references.push((info.len(), id));
                info.extend([0; 4]);
            }
            Value::At(address) => {
                info.extend([1 + ADDRESS_SIZE, DW_OP_addr.0]);
                info.extend(address.to_le_bytes());
            }
            Value::InRegister(number, Range { start, end }) => {
                info.extend((locations.len() as u32).to_le_bytes());
                locations.extend([start, end].map(u64::to_le_bytes).as_flattened());
                locations.extend(1u16.to_le_bytes());
                locations.push(DW_OP_reg0.0 + number);
                // Two addresses of 0 end the list.
                locations.extend([0; 2 * ADDRESS_SIZE as usize]);
            }
        }
    }
}

impl Value<'_> {
    fn form(&self) -> DwForm {
        match self {
            Self::Absent => DW_FORM_null,
            Self::Text(_) => DW_FORM_string,
            Self::Unsigned(_) => DW_FORM_udata,
            Self::Signed(_) => DW_FORM_data8,
            Self::Address(_) => DW_FORM_addr,
            Self::Flag => DW_FORM_flag_present,
            Self::Type(_) => DW_FORM_ref4,
            Self::At(_) => DW_FORM_exprloc,
            Self::InRegister(..) => DW_FORM_sec_offset,
        }
    }
}

/// Says of every address that its frame has no caller. gdb asks here last, and would else guess one.
pub fn end_of_stack() -> DebugSection {
    const CIE_ID: u32 = u32::MAX;
    let [rsp, rip] = [X86_64::RSP, X86_64::RA].map(|register| register.0 as u8);
    let (version, no_augmentation, code_alignment, data_alignment) = (1, 0, 1, 1);
    let header = [version, no_augmentation, code_alignment, data_alignment, rip];
    let rules = [DW_CFA_def_cfa.0, rsp, 8, DW_CFA_undefined.0, rip, DW_CFA_nop.0, DW_CFA_nop.0];
    let common = [&CIE_ID.to_le_bytes()[..], &header, &rules].concat();
    // gdb takes an entry at address 0 for one that the linker dropped.
    let (common_at, start, length) = (0u32, 1u64, u64::MAX - 1);
    let all = [&common_at.to_le_bytes()[..], &start.to_le_bytes(), &length.to_le_bytes()].concat();
    let with_length = |entry: Vec<u8>| (entry.len() as u32).to_le_bytes().into_iter().chain(entry);
    DebugSection {
        name: ".debug_frame",
        bytes: [common, all].into_iter().flat_map(with_length).collect(),
    }
}

fn leb128(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
