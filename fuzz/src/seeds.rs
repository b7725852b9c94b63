//! Starts a target's corpus with the parts of a fixture.

use crate::{CODE_ADDRESS, UNAME, UNAME_PACK};
use ptslice_decoder::format::layout::TRACING_MAGIC;
use ptslice_decoder::pack::{attachment, variants};
use ptslice_decoder::{Options, View, dump};
use std::collections::BTreeMap;
use std::path::Path;

const SPECS: [&str; 8] = [
    "sched:sched_switch if prev_pid == 1",
    "uretprobe:./app:parse",
    "kprobe:vfs_read+0x10",
    "mem:jiffies/8:w",
    "!(arg1 & 0100) && comm ~ \"a*\" || name != -1",
    "{cs,faults},cycles",
    "cycles:k,cpu/event=0x3c,umask=1,name=x/k,mem-loads,r1a8",
    "1.5ms",
];

const MARKS: [&str; 3] =
    ["5.25 start\n5.5 stop\n", "sec,nsec,label\n5,250000000,start\n", "5.25..5.5"];

pub fn seed(target: &str) {
    let section = |name| attachment(&UNAME, name).unwrap_or_default().to_vec();
    let mut data = section("data");
    let seeds = match target {
        "perf_data" => vec![data],
        "tracing_data" => vec![data.split_off(memchr::memmem::find(&data, TRACING_MAGIC).unwrap())],
        "packets" => vec![variants::packets(&UNAME)],
        "flow" => vec![flow()],
        "kallsyms" => vec![kallsyms().into(), section("modules")],
        "pack" => vec![UNAME_PACK.into(), section("index"), section("notes")],
        "marks" => MARKS.map(Vec::from).into(),
        _ => SPECS.map(Vec::from).into(),
    };
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&directory).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(directory.join(number.to_string()), seed).unwrap();
    }
}

/// A loop around a call, and a trace of it.
fn flow() -> Vec<u8> {
    let code = b"\xe8\x04\0\0\0\x75\xf9\xff\xe0\x90\xc3";
    let enable = [&[0x51][..], &(CODE_ADDRESS as u32).to_le_bytes()].concat();
    let header = [&[2, 0x82].repeat(8)[..], b"\x99\x01\x02\x23"].concat();
    [&[code.len() as u8][..], code, &header, &enable, b"\xfc\x2d\x00\x10\xfc\x01"].concat()
}

/// The first functions that the fixture runs, with the last few in a module.
fn kallsyms() -> String {
    let mut text = Vec::new();
    let _ = dump::instructions(&UNAME, &Options::default(), &mut text);
    let symbol = |line: &str| {
        let address = u64::from_str_radix(line, 16).ok()?;
        UNAME.symbol(View::default(), address).map(|symbol| (address - symbol.offset, symbol.name))
    };
    let symbols: BTreeMap<_, _> =
        String::from_utf8_lossy(&text).lines().filter_map(symbol).collect();
    let line = |(n, (address, name))| {
        format!("{address:x} T {name}{}\n", if n < 20 { "" } else { "\t[m]" })
    };
    symbols.into_iter().take(25).enumerate().map(line).collect()
}
