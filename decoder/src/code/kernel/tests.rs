//! Which bytes and names an address has as code comes and goes.

use super::*;
use crate::capture::sideband::{KernelSymbol, TextPoke};
use crate::code::Code;
use crate::code::elf::Segment;
use crate::flow::block::{BlockCache, Edge};
use crate::model::View;
use serde_json::{Value, json};
use std::sync::Arc;

/// A module's only page. The next holds its thunk, and the one after that BPF programs.
const MODULE: u64 = 0xffff_ffff_c000_0000;
const THUNK: u64 = MODULE + PAGE + 0x20;
const PROGRAM: u64 = MODULE + 2 * PAGE + 8;
const CLASSIC: u64 = PROGRAM + 64;
const FREE: u64 = CLASSIC + 64;

/// What happens after kcore was copied. Each piece of code is four equal bytes.
#[derive(Default)]
struct Story {
    sideband: Sideband,
    notes: String,
    is_timeless: bool,
}

impl Story {
    fn ksymbol(&mut self, time: u64, address: u64, name: &str, is_unregistered: bool) {
        let name = name.into();
        let symbol = KernelSymbol { time, address, length: 4, name, is_bpf: true, is_unregistered };
        self.sideband.kernel_symbols.push(symbol);
    }

    fn poke(&mut self, time: u64, address: u64, old: &[u8], new: &[u8]) {
        self.sideband.pokes.push(TextPoke { time, address, old: old.into(), new: new.into() });
    }

    fn load(&mut self, time: u64, address: u64, name: &str, byte: u8) {
        self.ksymbol(time, address, name, false);
        self.poke(time, address, &[], &[byte; 4]);
    }

    fn unload(&mut self, time: u64, address: u64) {
        self.ksymbol(time, address, "", true);
    }

    fn note(&mut self, note: Value) {
        self.notes += &format!("{note}\n");
    }

    fn note_range(&mut self, kind: &str, time: u64, start: u64, length: u64) {
        let range = json!({ "start": start, "end": start + length });
        self.note(json!({ "type": kind, "time": time, "range": range }));
    }

    fn kernel(mut self) -> Kernel {
        let mut code = vec![0xcc; 3 * PAGE as usize];
        let header = 64u32.to_le_bytes();
        for (address, bytes) in [
            (MODULE, [1; 4]),
            (THUNK, [0x41, 0xff, 0xe3, 0xcc]),
            (PROGRAM - 8, header),
            (PROGRAM, [2; 4]),
            (CLASSIC - 8, header),
            (CLASSIC, [3; 4]),
        ] {
            code[(address - MODULE) as usize..][..4].copy_from_slice(&bytes);
        }
        let segment = Segment { address: MODULE, file_offset: 0, bytes: code.into() };
        let symbols = format!("{MODULE:x} t last\t[early]\n{PROGRAM:x} t bpf_prog_0\t[bpf]\n");
        let clock = (!self.is_timeless).then_some(TscConversion { shift: 0, mult: 1, zero: 0 });
        Kernel {
            image: Some(Image::from_parts(vec![segment], SymbolTable::default())),
            kallsyms: Kallsyms::new(symbols.into_bytes().into()),
            history: History::new(change::gather(&mut self.sideband, self.notes.as_bytes(), clock)),
            ..Kernel::default()
        }
    }
}

/// The first byte and the name at an address and a time.
fn at(kernel: &Kernel, address: u64, time: u64) -> (Option<u8>, Option<&str>) {
    let version = kernel.history.changes.partition_point(|change| change.time <= time) as u32;
    let mut code = [0; READ_SIZE];
    let length = kernel.read(version, address, &mut code);
    (code[..length].first().copied(), kernel.symbol(version, address).map(|found| found.names[0]))
}

#[test]
fn no_symbol_reaches_over_its_neighbours_and_padding_is_no_code() {
    let kernel = Story::default().kernel();
    assert_eq!(at(&kernel, MODULE, 1), (Some(1), Some("last")));
    assert_eq!(at(&kernel, THUNK, 1), (Some(0x41), Some("__x86_indirect_its_thunk_r11")));
    assert_eq!(at(&kernel, PROGRAM, 1), (Some(2), Some("bpf_prog_0")));
    assert_eq!(at(&kernel, CLASSIC, 1), (Some(3), None));
    assert_eq!(at(&kernel, FREE, 1), (None, None));
}

#[test]
fn each_program_at_one_address_has_its_own_time() {
    let mut story = Story::default();
    story.unload(10, PROGRAM);
    story.load(20, PROGRAM, "second", 4);
    story.unload(30, PROGRAM);
    story.ksymbol(40, PROGRAM, "never_copied", false);
    story.unload(50, PROGRAM);
    story.load(60, PROGRAM, "copied_too_late", 5);
    story.note_range("code_missed", 60, PROGRAM, 4);
    let kernel = story.kernel();
    let expected = [
        (Some(2), Some("bpf_prog_0")),
        (None, None),
        (Some(4), Some("second")),
        (None, None),
        (None, Some("never_copied")),
        (None, None),
        (None, Some("copied_too_late")),
    ];
    assert_eq!([5, 15, 25, 35, 45, 55, 65].map(|time| at(&kernel, PROGRAM, time)), expected);
}

#[test]
fn an_unloaded_program_lends_no_name_to_the_slack_after_it() {
    let mut story = Story::default();
    story.load(5, FREE, "other", 4);
    story.unload(10, PROGRAM);
    let kernel = story.kernel();
    assert_eq!([7, 15].map(|time| at(&kernel, PROGRAM + 16, time).1), [Some("bpf_prog_0"), None]);
}

#[test]
fn a_trampolines_stated_length_ends_at_its_neighbour() {
    let mut story = Story::default();
    story.load(10, FREE + 256, "neighbour", 4);
    story.ksymbol(20, FREE, "trampoline", false);
    story.unload(30, FREE);
    story.sideband.kernel_symbols[1..].iter_mut().for_each(|symbol| symbol.length = PAGE);
    let kernel = story.kernel();
    assert_eq!(
        [25, 35].map(|time| at(&kernel, FREE + 256, time)),
        [(Some(4), Some("neighbour")); 2]
    );
    assert_eq!([25, 35].map(|time| at(&kernel, FREE, time).1), [Some("trampoline"), None]);
}

#[test]
fn a_trampoline_ends_where_the_recorder_found_its_end() {
    let (mut story, trampoline) = (Story::default(), PROGRAM - 64);
    story.load(19, trampoline, "trampoline", 4);
    story.sideband.kernel_symbols[0].is_bpf = false;
    story.ksymbol(20, trampoline, "trampoline", false);
    story.unload(30, trampoline);
    story.sideband.kernel_symbols[1..].iter_mut().for_each(|symbol| symbol.length = PAGE);
    let kernel = story.kernel();
    for time in [25, 35] {
        assert_eq!(at(&kernel, PROGRAM, time), (Some(2), Some("bpf_prog_0")));
        assert_eq!(at(&kernel, CLASSIC, time), (Some(3), None));
    }
}

#[test]
fn the_last_bytes_of_padding_are_no_breakpoint() {
    let mut story = Story::default();
    story.unload(10, PROGRAM);
    let slack = CLASSIC - 8 - 2;
    assert_eq!(at(&story.kernel(), slack, 15), (None, None));
}

#[test]
fn later_code_is_not_there_before_its_time() {
    let mut story = Story::default();
    story.load(20, FREE, "later", 4);
    let kernel = story.kernel();
    assert_eq!(at(&kernel, FREE, 15), (None, None));
    // Version 0 is for those who know no time.
    assert_eq!(kernel.symbol(0, FREE).unwrap().names, ["later"]);
}

#[test]
fn a_patch_belongs_to_the_code_of_its_time() {
    let mut story = Story::default();
    story.poke(5, PROGRAM, &[9], &[2]);
    story.unload(10, PROGRAM);
    // It was copied after its patch.
    story.load(20, PROGRAM, "second", 7);
    story.poke(30, PROGRAM, &[6], &[7]);
    let kernel = story.kernel();
    assert_eq!([1, 6, 25, 35].map(|time| at(&kernel, PROGRAM, time).0), [9, 2, 6, 7].map(Some));
}

#[test]
fn a_module_ends_at_its_unload_and_a_filter_when_it_was_last_seen() {
    let mut story = Story::default();
    story.note_range("code_freed", 10, MODULE, PAGE);
    story.note_range("code_changed", 10, PROGRAM - 8, 128);
    let kernel = story.kernel();
    assert_eq!([MODULE, CLASSIC].map(|address| at(&kernel, address, 5).0), [Some(1), Some(3)]);
    assert_eq!([MODULE, CLASSIC].map(|address| at(&kernel, address, 15)), [(None, None); 2]);
    // Its own records tell when a listed program goes.
    assert_eq!(at(&kernel, PROGRAM, 15).0, Some(2));
}

#[test]
fn the_emulators_page_overrides_all_else_until_its_log_ends() {
    let mut story = Story::default();
    let functions =
        ["init_module", "init"].map(|name| json!({ "address": MODULE, "size": 4, "name": name }));
    let (module, bytes) = (json!({ "name": "late", "functions": functions }), "ab".repeat(4096));
    story.note_range("code_freed", 10, MODULE, PAGE);
    story.note(
        json!({ "type": "code_page", "tsc": 20, "address": MODULE, "module": module, "bytes": bytes }),
    );
    story.poke(22, MODULE, &[0xab], &[8]);
    story.note(json!({ "type": "code_logged_until", "tsc": 30 }));
    let kernel = story.kernel();
    assert_eq!(at(&kernel, MODULE, 25), (Some(0xab), Some("init")));
    assert_eq!(at(&kernel, MODULE + 4, 25), (Some(0xab), None));
    assert_eq!(at(&kernel, MODULE, 35), (None, None));
}

#[test]
fn only_a_page_s_first_log_counts_from_the_change_before_it() {
    let mut story = Story::default();
    story.note_range("code_freed", 10, MODULE, PAGE);
    for (tsc, byte) in [(20, "ab"), (30, "cd")] {
        let bytes = byte.repeat(4096);
        story.note(json!({ "type": "code_page", "tsc": tsc, "address": MODULE, "bytes": bytes }));
    }
    let kernel = story.kernel();
    let found = [9, 10, 29, 30].map(|time| at(&kernel, MODULE, time).0);
    assert_eq!(found, [1, 0xab, 0xab, 0xcd].map(Some));
}

#[test]
fn without_time_a_place_that_had_two_programs_has_none() {
    let mut story = Story { is_timeless: true, ..Story::default() };
    story.unload(10, PROGRAM);
    story.load(20, PROGRAM, "second", 4);
    story.load(20, FREE, "only", 5);
    let kernel = story.kernel();
    assert_eq!(at(&kernel, PROGRAM, u64::MAX), (None, None));
    assert_eq!(at(&kernel, FREE, u64::MAX), (Some(5), Some("only")));
}

#[test]
fn blocks_that_a_change_missed_are_kept_on_the_way_back_in_time() {
    const TARGET: u64 = FREE + 128;
    let mut story = Story::default();
    for (address, code) in [(FREE, b"\xeb\x7e\x90\x90"), (TARGET, b"\xc3\xc3\xc3\xc3")] {
        story.ksymbol(10, address, "program", false);
        story.poke(10, address, &[], code);
    }
    story.poke(20, TARGET, b"\xc3", b"\x90");
    let code = Arc::new(Code { kernel: story.kernel(), ..Code::default() });
    let patched = code.kernel.history.changes.len() as u32;
    let mut blocks = BlockCache::new(&code);
    // The target's instructions by its link and by its address, and how many blocks were decoded.
    let mut visit = |version| {
        blocks.set_view(View { version, ..View::default() });
        let jump = blocks.at(FREE).unwrap();
        let linked = blocks.along(Edge::from(&jump, true)).unwrap().instructions;
        (linked, blocks.at(TARGET).unwrap().instructions, blocks.len())
    };
    let visits = [patched, patched - 1, patched].map(&mut visit);
    assert_eq!(visits, [(2, 2, 2), (1, 1, 3), (2, 2, 2)]);
}
