//! Small files that ask for much. The command runs under a cap on memory and on CPU time.

use super::support::{PTSLICE, launcher};
use super::{assert_refused, json_of, open};
use bytemuck::{Pod, bytes_of};
use ptslice_decoder::format::layout::{
    AuxTrace, FileHeader, Mmap, RecordHeader, Task, TextPoke, misc, record,
};
use ptslice_decoder::pack::attachment;
use serde_json::Value;
use std::fs;
use std::process::Command;
use tempfile::TempDir;

const CAPS: &str = r#"ulimit -d 1000000 && ulimit -t 30 && exec "$0" "$@""#;

/// A command that runs in a directory with these files.
fn capped(files: &[(&str, &[u8])], arguments: &str) -> (Command, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    let mut command = launcher("sh");
    command.args(["-c", CAPS, PTSLICE]).args(arguments.split(' ')).current_dir(&directory);
    (command, directory)
}

fn record(kind: u32, misc: u16, fixed: impl Pod, rest: &[u8]) -> Vec<u8> {
    // Zeros do for the stamp that ends a kernel record.
    let stamp = vec![0; if kind < record::HEADER_ATTR { 40 } else { 0 }];
    let body = [bytes_of(&fixed), rest, &stamp].concat();
    [bytes_of(&RecordHeader { kind, misc, size: 8 + body.len() as u16 }), &body].concat()
}

/// The uname fixture's perf.data, with more records.
fn data_with(records: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let base = open("uname");
    let data = attachment(&base, "data").unwrap();
    let mut header: FileHeader = bytemuck::pod_read_unaligned(&data[..size_of::<FileHeader>()]);
    let mut file = data[..(header.data.offset + header.data.size) as usize].to_vec();
    file.extend(records.into_iter().flatten());
    (header.data.size, header.features) = (file.len() as u64 - header.data.offset, [0; 4]);
    file[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
    file
}

/// A pack as docs/formats.md describes it.
fn pack(body: &[u8], inflated: u64) -> Vec<u8> {
    let checked = [&(body.len() as u64).to_le_bytes(), &inflated.to_le_bytes(), body].concat();
    let mut crc = flate2::Crc::new();
    crc.update(&checked);
    [&b"PTSLPACK\x01\0\0\0"[..], &crc.sum().to_le_bytes(), &checked].concat()
}

/// The report on the uname fixture with more records.
fn decode_with(records: impl IntoIterator<Item = Vec<u8>>) -> Value {
    let (base, data) = (open("uname"), data_with(records));
    let section = |name: &str| {
        let bytes = if name == "data" { &data } else { attachment(&base, name).unwrap() };
        [name.as_bytes(), &[0], &(bytes.len() as u64).to_le_bytes(), bytes].concat()
    };
    let content = ["data", "notes", "index", "code"].map(section).concat();
    let pack = pack(&zstd::encode_all(&content[..], 1).unwrap(), content.len() as u64);
    json_of(&mut capped(&[("pack", &pack)], "decode --json pack").0)
}

/// A zstd frame of 128 KiB of zeros for every four bytes.
fn bomb(blocks: usize) -> Vec<u8> {
    [&b"\x28\xb5\x2f\xfd\0\x38"[..], &b"\x02\0\x10\0".repeat(blocks), b"\x01\0\0"].concat()
}

#[test]
fn a_pack_that_inflates_too_far_is_refused() {
    let five_gib = bomb(40_960);
    for (body, size, cause) in [
        (&five_gib, 5 << 30, "up to 4 GiB"),
        (&five_gib, 1 << 20, "the size that it states"),
        (&bomb(1), 4 << 30, "the size that it states"),
        (&five_gib, 4 << 30, "of memory"),
    ] {
        assert_refused(&mut capped(&[("pack", &pack(body, size))], "decode pack").0, cause);
    }
}

#[test]
fn records_that_inflate_too_far_are_refused() {
    let bomb = bomb(40_960);
    let data = data_with(bomb.chunks(60_000).map(|part| record(record::COMPRESSED, 0, (), part)));
    assert_refused(&mut capped(&[("file", &data)], "decode file").0, "inflate past");
}

#[test]
fn too_many_streams_or_events_are_refused() {
    let stream = |cpu| record(record::AUXTRACE, 0, AuxTrace { cpu, ..AuxTrace::default() }, &[]);
    let event = |_| record(record::HEADER_ATTR, 0, [0u64; 8], &[]);
    let pipe_header = *b"PERFILE2\x10\0\0\0\0\0\0\0";
    for (data, cause) in [
        (data_with((0..9000).map(stream)), "8192 streams"),
        (pipe_header.into_iter().chain((0..9000).flat_map(event)).collect(), "8192 events"),
    ] {
        assert_refused(&mut capped(&[("file", &data)], "decode file").0, cause);
    }
}

#[test]
fn many_forks_of_many_mappings_stay_within_the_caps() {
    let map = |n: u64| {
        let map = Mmap { pid: 7, tid: 7, address: n << 13, length: 4096, file_offset: 0 };
        record(record::MMAP, misc::USER, map, b"/lib\0\0\0\0")
    };
    let fork = |pid| {
        record(record::FORK, 0, Task { pid, tid: pid, parent_pid: 7, parent_tid: 7, time: 0 }, &[])
    };
    let report = decode_with((0..50_000).map(map).chain((1000..51_000).map(fork)));
    assert_eq!(report["windows"][0]["instructions"]["own"], 161);
    assert!(report["warnings"].to_string().contains("change too often"), "{}", report["warnings"]);
}

#[test]
fn a_place_that_is_patched_very_often_decodes_within_the_caps() {
    let (base, mut ips) = (open("uname"), Vec::new());
    ptslice_decoder::dump::instructions(&base, &Default::default(), &mut ips).unwrap().unwrap();
    let address = u64::from_str_radix(str::from_utf8(&ips[..16]).unwrap(), 16).unwrap();
    let byte = base.code(Default::default(), address, 1)[0];
    let poke = TextPoke { address, old_length: 1, new_length: 1 };
    let report =
        decode_with((0..500_000).map(|_| record(record::TEXT_POKE, 0, poke, &[byte, byte, 0, 0])));
    assert_eq!(report["windows"][0]["instructions"]["own"], 161);
}

/// The report on `packets` after tracing starts at `code`.
fn decode_raw(code: &[u8], packets: &[u8], times: usize) -> Value {
    let start = [&[2, 0x82].repeat(8)[..], b"\x99\x01\x02\x23\x51\0\x10\0\0"].concat();
    let stream = [&start, packets].concat().repeat(times);
    let arguments = "decode --json --incomplete --raw stream --image code@0x1000";
    json_of(&mut capped(&[("stream", &stream), ("code", code)], arguments).0)
}

#[test]
fn a_loop_that_needs_no_packet_ends_in_a_gap() {
    let (jump_to_itself, call_of_itself) = (b"\xeb\xfe", b"\xe8\xfb\xff\xff\xff");
    let (taken, tip, disable) = (&b"\x06"[..], &b"\x2d\0\x10"[..], &b"\x01"[..]);
    for code in [&jump_to_itself[..], call_of_itself] {
        for packets in [taken, tip, disable] {
            let report = decode_raw(code, packets, 50_000);
            assert_eq!(report["gaps"][0]["cause"], "mismatch", "{code:x?} {packets:x?}");
            assert_eq!(report["totals"]["instructions"], 0, "{code:x?} {packets:x?}");
        }
    }
}

#[test]
fn a_million_nested_calls_are_counted() {
    // `jne` to a call of the start; when it falls through, a `syscall` ends the trace.
    let code = b"\x75\x02\x0f\x05\xe8\xf7\xff\xff\xff";
    let report = decode_raw(code, &[&[0xfe; 170_000][..], b"\x04\x01"].concat(), 1);
    assert_eq!(report["totals"]["instructions"], 170_000 * 6 * 2 + 2);
}
