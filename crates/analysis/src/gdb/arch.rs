//! x86-64 as gdb wants it described. The registers that are not logged are sent as unavailable.
//!
//! A gdb that was built without XML ignores the description. So the registers lie as it assumes for Linux.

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

const FEATURES: [(&str, &[Group]); 4] = [
    ("org.gnu.gdb.i386.core", &CORE),
    ("org.gnu.gdb.i386.sse", &VECTORS),
    // Under its usual name, gdb would take the target for a process.
    ("ptslice.linux", &[Group { names: &["orig_rax"], bits: 64, gdb_type: "int" }]),
    ("org.gnu.gdb.i386.segments", &SEGMENTS),
];

/// gdb refuses a description whose core lacks any of these.
const CORE: [Group; 7] = [
    Group { names: &["rax", "rbx", "rcx", "rdx", "rsi", "rdi"], bits: 64, gdb_type: "int64" },
    Group { names: &["rbp", "rsp"], bits: 64, gdb_type: "data_ptr" },
    Group {
        names: &["r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"],
        bits: 64,
        gdb_type: "int64",
    },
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
const VECTORS: [Group; 2] = [
    Group {
        names: &[
            "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
            "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
        ],
        bits: 128,
        gdb_type: "uint128",
    },
    Group { names: &["mxcsr"], bits: 32, gdb_type: "int" },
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
            let features = FEATURES.map(|(name, groups)| feature(name, groups)).concat();
            format!("<target><architecture>i386:x86-64</architecture>{features}</target>")
        });
        Some(&XML)
    }
}

fn feature(name: &str, groups: &[Group]) -> String {
    let mut xml = format!(r#"<feature name="{name}">"#);
    for Group { names, bits, gdb_type } in groups {
        for name in *names {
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
        for Group { names, bits, .. } in FEATURES.into_iter().flat_map(|(_, groups)| groups) {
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
