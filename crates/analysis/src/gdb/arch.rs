//! x86-64 as gdb wants it described. The registers that are not logged are sent as unavailable.

use crate::values::Registers;
use gdbstub::arch::Arch;
use std::sync::LazyLock;

/// In the CPU's order.
pub const GENERAL_NAMES: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

struct Group {
    names: &'static [&'static str],
    bits: usize,
    gdb_type: &'static str,
}

/// gdb refuses a description whose core lacks any of these.
const CORE: [Group; 5] = [
    Group { names: &GENERAL_NAMES, bits: 64, gdb_type: "int64" },
    Group { names: &["rip"], bits: 64, gdb_type: "code_ptr" },
    Group { names: &["eflags", "cs", "ss", "ds", "es", "fs", "gs"], bits: 32, gdb_type: "int32" },
    Group {
        names: &["st0", "st1", "st2", "st3", "st4", "st5", "st6", "st7"],
        bits: 80,
        gdb_type: "i387_ext",
    },
    Group {
        names: &["fctrl", "fstat", "ftag", "fiseg", "fioff", "foseg", "fooff", "fop"],
        bits: 32,
        gdb_type: "int",
    },
];
const SEGMENTS: [Group; 1] = [Group { names: &["fs_base", "gs_base"], bits: 64, gdb_type: "int" }];

pub enum X86_64 {}

impl Arch for X86_64 {
    type Usize = u64;
    type Registers = Snapshot;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        static XML: LazyLock<String> = LazyLock::new(|| {
            let features = [feature("core", &CORE), feature("segments", &SEGMENTS)].concat();
            format!("<target><architecture>i386:x86-64</architecture>{features}</target>")
        });
        Some(&XML)
    }
}

fn feature(name: &str, groups: &[Group]) -> String {
    let mut xml = format!(r#"<feature name="org.gnu.gdb.i386.{name}">"#);
    for Group { names, bits, gdb_type } in groups {
        for &name in *names {
            let gdb_type = if matches!(name, "rsp" | "rbp") { "data_ptr" } else { gdb_type };
            xml += &format!(r#"<reg name="{name}" bitsize="{bits}" type="{gdb_type}"/>"#);
        }
    }
    xml + "</feature>"
}

/// The registers at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub logged: Registers,
    pub pc: u64,
}

impl Snapshot {
    fn get(&self, name: &str) -> Option<u64> {
        match name {
            "rip" => Some(self.pc),
            "gs_base" => Some(self.logged.gs_base),
            _ => Some(self.logged.general[GENERAL_NAMES.iter().position(|&it| it == name)?]),
        }
    }
}

impl gdbstub::arch::Registers for Snapshot {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, mut write_byte: impl FnMut(Option<u8>)) {
        for Group { names, bits, .. } in CORE.iter().chain(&SEGMENTS) {
            for name in *names {
                let bytes = self.get(name).map(u64::to_le_bytes);
                (0..bits / 8).for_each(|index| write_byte(bytes.map(|bytes| bytes[index])));
            }
        }
    }

    /// An error here would end the session, so it is the stub that refuses the write.
    fn gdb_deserialize(&mut self, _bytes: &[u8]) -> Result<(), ()> {
        Ok(())
    }
}
