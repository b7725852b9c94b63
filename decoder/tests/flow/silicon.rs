//! What real CPUs send and the software PT unit doesn't. Code lies at 0x1000.

use crate::encoder::{Encoder, MODE_16, MODE_32, MODE_64, OVF, PGD, PSBEND};
use crate::{addresses_and_gaps, open};
use ptslice_decoder::Cause::{BadPacket, Mismatch, NoCode, Overflow};
use ptslice_decoder::{Cause, Options, RawSetup};

const BASE: u64 = 0x1000;
const NOPS: &[u8] = &[0x90; 16];
const BEGIN: &[u8] = b"\x99\x21";
const COMMIT: &[u8] = b"\x99\x20";
const ABORT: &[u8] = b"\x99\x22";
const PTW_WITH_FUP: &[u8] = b"\x02\x92\x07\0\0\0";
const PTWRITE: &[u8] = b"\xf3\x0f\xae\xe0";
const BROADWELL: u32 = 0x3d;
const SKYLAKE: u32 = 0x5e;
const APOLLO_LAKE: u32 = 0x5c;
const SAPPHIRE_RAPIDS: u32 = 0x8f;

/// The instructions as offsets into the code, and the gaps.
type Decoded = (Vec<u64>, Vec<Cause>);

fn start() -> Encoder {
    Encoder::at(BASE)
}

fn decode_with(setup: RawSetup, code: &[u8], stream: &Encoder) -> Decoded {
    let trace = open(&stream.bytes, code, BASE, setup);
    let (addresses, gaps) = addresses_and_gaps(&trace, &Options::default());
    (addresses.iter().map(|address| address - BASE).collect(), gaps)
}

fn decode(code: &[u8], stream: &Encoder) -> Decoded {
    decode_with(RawSetup::default(), code, stream)
}

fn decode_on(model: u32, code: &[u8], stream: &Encoder) -> Decoded {
    let mut setup = RawSetup::default();
    setup.cpu = Some((6, model));
    decode_with(setup, code, stream)
}

fn whole(offsets: &[u64]) -> Decoded {
    (offsets.into(), Vec::new())
}

fn broken(offsets: &[u64], gaps: &[Cause]) -> Decoded {
    (offsets.into(), gaps.into())
}

#[test]
fn a_transaction_commits_or_goes_to_its_handler() {
    let mut stream = start();
    stream.raw(BEGIN).fup(0x1001).raw(COMMIT).fup(0x1002);
    stream.raw(BEGIN).fup(0x1003).raw(ABORT).fup(0x1004).tip(0x1008).stop(0x1009);
    assert_eq!(decode(NOPS, &stream), whole(&[0, 1, 2, 3, 8]));
}

#[test]
fn bdm64_a_wrong_target_before_an_abort_is_dropped() {
    // jmp rax; nop; jmp rax; nop; nop
    let code = b"\xff\xe0\x90\xff\xe0\x90\x90";
    let mut stream = start();
    stream.raw(BEGIN).fup(0x1000).tip(0x1002).raw(ABORT).fup(0x1005).tip(0x1006).stop(0x1007);
    assert_eq!(decode_on(BROADWELL, code, &stream), whole(&[0, 6]));
    assert_eq!(decode_on(SKYLAKE, code, &stream).1, [Mismatch]);
}

#[test]
fn a_fup_that_belongs_to_another_packet_is_no_interrupt() {
    let announcers: [&[u8]; 6] = [
        b"\x02\xc2\x20\0\0\0\x01\0\0\0\x02\x22\0\x10\x02\xe2", // MWAIT, PWRE, EXSTOP
        b"\x02\x53\0\x01\x02\x03\x04\x05\x06\x07\x08\x02\x13\x81\x0e", // EVD, CFE
        b"\x99\x05",                                           // MODE.Exec with IF
        b"\xd9\x80\x01",                                       // TRIG
        b"\x02\x63\x81\x0c\x01\0\0\0\x02\xb3",                 // a PEBS block
        PTW_WITH_FUP,
    ];
    // nop; ptwrite eax; jz +1; nop; nop
    let code = [b"\x90", PTWRITE, b"\x74\x01\x90\x90"].concat();
    for packets in announcers {
        let mut stream = start();
        stream.raw(packets).fup(0x1001).tnt(&[true]).stop(0x1009);
        assert_eq!(decode(&code, &stream), whole(&[0, 1, 5, 8]), "{packets:x?}");
    }
}

#[test]
fn each_ptwrite_of_a_loop_without_other_packets_counts() {
    let code = [PTWRITE, b"\xeb\xfa"].concat();
    let mut stream = start();
    stream.raw(PTW_WITH_FUP).fup(0x1000).raw(PTW_WITH_FUP).fup(0x1000).stop(0x1004);
    assert_eq!(decode(&code, &stream), whole(&[0, 4, 0]));
}

#[test]
fn a_status_fup_ends_a_gap() {
    let code = [b"\xff\xe0", PTWRITE, b"\x90"].concat();
    for packets in [PTW_WITH_FUP, b"\x99\x05", BEGIN] {
        let mut stream = start();
        stream.tip(0x9000).tnt(&[true]).raw(packets).fup(0x1002).stop(0x1007);
        assert_eq!(decode(&code, &stream), broken(&[0, 2, 6], &[NoCode]), "{packets:x?}");
    }
}

#[test]
fn a_return_to_a_call_from_before_a_gap_has_that_gaps_cause() {
    // call +1; nop; call rax; ret
    let code = b"\xe8\x01\0\0\0\x90\xff\xd0\xc3";
    let mut stream = start();
    stream.tip(0x9000).tip(0x1008).tnt(&[true]).stop(0x1006);
    assert_eq!(decode(code, &stream).1, [NoCode, NoCode]);
    assert_eq!(decode(code, Encoder::at(0x1008).tnt(&[true]).stop(0x1006)).1, [Mismatch]);
}

#[test]
fn only_the_last_64_calls_return_compressed() {
    // jz ret; call 0x1000; ret
    let code = b"\x74\x05\xe8\xf9\xff\xff\xff\xc3";
    let mut stream = start();
    let bits = [&[false; 70][..], &[true; 1 + 64]].concat();
    bits.chunks(47).for_each(|bits| _ = stream.tnt(bits));
    (0..6).for_each(|_| _ = stream.tip(0x1007));
    let path = [[0, 2].repeat(70), vec![0], vec![7; 70]].concat();
    assert_eq!(decode(code, stream.stop(0x1007)), whole(&path));
}

#[test]
fn a_vm_exit_and_entry_are_followed() {
    const PIP_AND_VMCS: &[u8] = b"\x02\x43\x01\x10\0\0\0\0\x02\xc8\x05\0\0\0\0";
    // nop; nop; vmresume
    let code = b"\x90\x90\x0f\x01\xc3";
    let mut stream = start();
    stream.fup(0x1001).raw(PIP_AND_VMCS).tip(0x1002).raw(PIP_AND_VMCS).tip(0x1000).stop(0x1001);
    assert_eq!(decode(code, &stream), whole(&[0, 2, 0]));
}

#[test]
fn skd022_a_vm_entry_that_stops_tracing_has_run() {
    assert_eq!(decode(b"\x90\x0f\x01\xc2", start().stop(0x1001)), whole(&[0, 1]));
}

#[test]
fn the_flow_resumes_after_an_overflow_however_it_ends() {
    let endings: [fn(&mut Encoder) -> &mut Encoder; 7] = [
        |stream| stream.fup(0x1004),
        |stream| stream.raw(MODE_64).enable(0x1004),
        // SKD010: no FUP.
        |stream| stream.tip(0x1004),
        |stream| stream.header(0x1004),
        |stream| stream.raw(BEGIN).fup(0x1004),
        // APL11 and APL12: packets that only make sense while tracing is on.
        |stream| stream.leave_to(0x1002).enable(0x1004),
        |stream| stream.fup(0x1002).enable(0x1004),
    ];
    for (number, end) in endings.into_iter().enumerate() {
        let decoded = decode(NOPS, end(start().raw(OVF)).stop(0x1006));
        assert_eq!(decoded, broken(&[4, 5], &[Overflow]), "ending {number}");
        let in_header = decode(NOPS, end(Encoder::default().psb().raw(OVF)).stop(0x1006));
        assert_eq!(in_header, decoded, "ending {number}");
    }
}

#[test]
fn apl12_a_stray_fup_before_a_psb_is_seen_from_the_job_before() {
    for padding in [0, 64 << 10] {
        let mut stream = start();
        stream.raw(&vec![0; padding]).raw(OVF).fup(0x1002);
        stream.psb().raw(PSBEND).raw(MODE_64).enable(0x1004).stop(0x1005);
        assert_eq!(decode_on(APOLLO_LAKE, NOPS, &stream), broken(&[4], &[Overflow]));
    }
}

#[test]
fn skd007_an_overflow_inside_a_cyc_is_seen() {
    let mut in_header = Encoder::default();
    in_header.psb().raw(MODE_64).fup(BASE);
    for mut stream in [start(), in_header] {
        stream.raw(b"\x0f").raw(OVF).fup(0x1004).stop(0x1005);
        assert_eq!(decode_on(SKYLAKE, NOPS, &stream), broken(&[4], &[Overflow]));
    }
}

#[test]
fn skz84_a_garbled_tma_takes_its_extra_byte_along() {
    const TMA: &[u8] = b"\x02\x73\x11\x22\x33\x44\x55\x06";
    let mut stream = Encoder::default();
    stream.psb().raw(TMA).raw(MODE_64).fup(BASE).raw(PSBEND).raw(TMA).stop(0x1002);
    assert_eq!(decode_on(SAPPHIRE_RAPIDS, NOPS, &stream), whole(&[0, 1]));
}

#[test]
fn skl014_a_direct_branch_out_of_the_filter_needs_no_address() {
    // jmp +0; jmp +1; nop; syscall
    let code = b"\xeb\x00\xeb\x01\x90\x0f\x05";
    let mut setup = RawSetup::default();
    setup.filter.push((BASE, 5));
    assert_eq!(decode_with(setup, code, start().raw(PGD)), whole(&[0, 2]));
    assert_eq!(decode(code, start().raw(PGD)), whole(&[0, 2, 5]));
}

#[test]
fn jmpabs_and_freds_returns_take_a_tip() {
    let branches: [&[u8]; 3] =
        [b"\xd5\x00\xa1\x0f\x10\0\0\0\0\0\0", b"\xf2\x0f\x01\xca", b"\xf3\x0f\x01\xca"];
    for branch in branches {
        let code = [branch, NOPS].concat();
        assert_eq!(decode(&code, start().tip(0x100f).stop(0x1010)), whole(&[0, 15]));
    }
}

#[test]
fn the_mode_decides_the_length_of_instructions() {
    // jmp far [rax]; then `dec eax; mov eax, imm32` in 32-bit code, or one `mov rax, imm64`.
    let code = [b"\xff\x28\x48\xb8", &NOPS[..8]].concat();
    let path = |mode| decode(&code, start().raw(mode).tip(0x1002).stop(0x100c));
    assert_eq!(path(MODE_64), whole(&[0, 2]));
    assert_eq!(path(MODE_32), whole(&[0, 2, 3, 8, 9, 10, 11]));
    assert_eq!(path(MODE_16), whole(&[0, 2, 3, 6, 7, 8, 9, 10, 11]));
}

#[test]
fn a_change_of_mode_that_went_unseen_is_a_gap() {
    let mut stream = start();
    stream.psb().raw(MODE_32).fup(0x1001).raw(PSBEND).stop(0x1002);
    assert_eq!(decode(NOPS, &stream), broken(&[0, 1], &[Mismatch]));
}

#[test]
fn a_bare_stream_ends_with_what_its_last_packet_proves() {
    assert_eq!(decode(b"\x90\x74\x00\x90\xc3", start().tnt(&[false])), whole(&[0, 1]));
    assert_eq!(decode(b"\xff\xe0\x90\xc3", start().tip(0x1002)), whole(&[0]));
    let pip = b"\x02\x43\0\x10\0\0\0\0";
    assert_eq!(decode(b"\x90\x0f\x22\xd8\x90\xc3", start().raw(pip)), whole(&[0, 1]));
}

#[test]
fn bytes_that_are_no_packet_cost_the_rest_of_the_period() {
    let mut stream = start();
    stream.raw(b"\x02\xff").tip(0x1002).header(0x1004).stop(0x1005);
    assert_eq!(decode(NOPS, &stream), broken(&[4], &[BadPacket]));
}

#[test]
fn a_loop_that_never_meets_its_packet_is_a_gap() {
    let mut stream = start();
    stream.stop(0x1002);
    assert_eq!(decode(b"\xeb\xfe\x90", &stream), broken(&[], &[Mismatch]));
    #[cfg(feature = "libipt")]
    {
        let mut options = Options::default();
        options.engine = ptslice_decoder::Engine::Libipt;
        options.cut = ptslice_decoder::Cut::Threads;
        let trace = open(&stream.bytes, b"\xeb\xfe\x90", BASE, RawSetup::default());
        assert_eq!(trace.decode(&options, &mut Vec::new()).unwrap().gaps[0].cause, Mismatch);
    }
}
