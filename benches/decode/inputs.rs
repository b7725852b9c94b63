//! The benchmark's inputs that are made from the captures, or from nothing.

use bytemuck::{bytes_of, pod_read_unaligned};
use ptslice_decoder::format::layout::{
    AuxTrace, FileHeader, RecordHeader, Section, TimeConv, record,
};
use ptslice_decoder::packet::{PSB, Packet, Parser};
use std::path::Path;

/// Each record's kind and bytes, an AUXTRACE's payload included.
fn records(file: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    let data = read::<FileHeader>(file).data;
    let mut rest = &file[data.offset as usize..][..data.size as usize];
    std::iter::from_fn(move || {
        let header: RecordHeader = read(rest.get(..8)?);
        let payload = if header.kind == record::AUXTRACE { read::<u64>(&rest[8..]) } else { 0 };
        Some((header.kind, rest.split_off(..usize::from(header.size) + payload as usize)?))
    })
}

fn read<T: bytemuck::Pod>(bytes: &[u8]) -> T {
    pod_read_unaligned(&bytes[..size_of::<T>()])
}

fn add(bytes: &mut [u8], at: usize, amount: u64) {
    let sum = read::<u64>(&bytes[at..]) + amount;
    bytes[at..at + 8].copy_from_slice(&sum.to_le_bytes());
}

const PAYLOAD: usize = size_of::<RecordHeader>() + size_of::<AuxTrace>();

/// The packets of a recording that has one stream.
pub fn packets(file: &[u8]) -> Vec<u8> {
    let drains = records(file).filter(|found| found.0 == record::AUXTRACE);
    drains.flat_map(|(_, bytes)| &bytes[PAYLOAD..]).copied().collect()
}

/// A benchmark capture that happens again and again, each time later.
pub fn repeated(file: &[u8], times: u64) -> Vec<u8> {
    /// Over a minute, and a whole number of the crystal's 16-bit rounds.
    const TICKS: u64 = 500 << 30;
    let mut header: FileHeader = read(file);
    let end = (header.data.offset + header.data.size) as usize;
    let conversion = records(file).find(|found| found.0 == record::TIME_CONV).unwrap().1;
    let TimeConv { shift, mult, .. } = read(&conversion[8..]);
    let last = records(file).filter(|found| found.0 == record::AUXTRACE).last().unwrap().1;
    let ring_length = read::<AuxTrace>(&last[8..]).offset + (last.len() - PAYLOAD) as u64;
    let mut out = file[..end].to_vec();
    for round in 1..times {
        let (ticks, ns) =
            (round * TICKS, ((u128::from(round * TICKS) * u128::from(mult)) >> shift) as u64);
        for (kind, bytes) in records(file) {
            let mut copy = bytes.to_vec();
            match kind {
                // The id, address and thread come before the time; the CPU and id after it.
                record::SAMPLE => add(&mut copy, 32, ns),
                record::SWITCH | record::EXIT => add(&mut copy, bytes.len() - 24, ns),
                record::AUXTRACE => {
                    add(&mut copy, 16, round * ring_length);
                    delay(&mut copy[PAYLOAD..], ticks);
                }
                _ => continue,
            }
            out.extend(copy);
        }
    }
    let (growth, table) = ((out.len() - end) as u64, out.len());
    out.extend(&file[end..]);
    for feature in 0..header.features.iter().map(|bits| bits.count_ones() as usize).sum() {
        add(&mut out, table + feature * size_of::<Section>(), growth);
    }
    header.data.size += growth;
    out[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
    out
}

fn delay(packets: &mut [u8], ticks: u64) {
    let (mut parser, mut at) = (Parser::default(), 0);
    while let Ok((packet, length)) = parser.parse(&packets[at..]) {
        if let Packet::Tsc(tsc) = packet {
            packets[at + 1..at + 8].copy_from_slice(&(tsc + ticks).to_le_bytes()[..7]);
        }
        at += length;
    }
}

/// Writes a program of random jumps and a trace of random decisions in it, so that no run of
/// branches comes twice. Returns the number of instructions.
pub fn write_random_walk(program: &Path, trace: &Path) -> u64 {
    const BASE: u64 = 0x40_0000;
    const BLOCKS: usize = 4096;
    /// Four `inc eax` and a `jnz`: the kernel too has a branch in about five instructions.
    const BLOCK: &[u8] = b"\xff\xc0\xff\xc0\xff\xc0\xff\xc0\x0f\x85";
    const SIZE: usize = BLOCK.len() + 4;
    let mut random = fastrand::Rng::with_seed(1);
    let targets: Vec<_> = (0..BLOCKS).map(|_| random.usize(..BLOCKS)).collect();
    let mut code = Vec::new();
    for (block, &target) in targets.iter().enumerate() {
        code.extend(BLOCK);
        code.extend(((target as i32 - block as i32 - 1) * SIZE as i32).to_le_bytes());
    }
    std::fs::write(program, elf(BASE, &code)).unwrap();

    let (mut packets, mut block, mut branches) = (Vec::new(), 0, 0);
    for _period in 0..200 {
        let address = BASE + (block * SIZE) as u64;
        packets
            .extend([&PSB[..], b"\x99\x01\x7d", &address.to_le_bytes()[..6], b"\x02\x23"].concat());
        for _packet in 0..16 << 10 {
            let bits = (0..6).fold(1, |bits, _| {
                let taken = random.bool() || block == BLOCKS - 1;
                block = if taken { targets[block] } else { block + 1 };
                bits << 1 | u8::from(taken)
            });
            packets.push(bits << 1);
            branches += 6;
        }
    }
    std::fs::write(trace, packets).unwrap();
    5 * branches
}

/// An ELF file that is one segment of code.
fn elf(address: u64, code: &[u8]) -> Vec<u8> {
    let header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0";
    let (entry_and_tables, sizes) = ([address, 64, 0], [0u16, 0, 64, 56, 1, 64, 0, 0]);
    let length = code.len() as u64;
    let segment = [5 << 32 | 1, 120, address, address, length, length, 1];
    [header, bytes_of(&entry_and_tables), bytes_of(&sizes), bytes_of(&segment), code].concat()
}

/// The least that any decoder must do: find each packet, count the TNT bits and expand addresses.
pub fn scan(packets: &[u8]) -> u64 {
    let (mut parser, mut at, mut sum, mut last) = (Parser::default(), 0, 0u64, 0u64);
    while let Some(&[header, ref payload @ ..]) = packets[at..].first_chunk::<9>() {
        if header & 1 == 0 && header != 2 {
            (sum, at) = (sum + u64::from(header.leading_zeros()), at + 1);
        } else if matches!(header, 0x2d | 0x4d) {
            let (bytes, mask) = if header == 0x2d { (2, 0xffff) } else { (4, 0xffff_ffff) };
            last = last & !mask | u64::from_le_bytes(*payload) & mask;
            (sum, at) = (sum ^ last & 1, at + 1 + bytes);
        } else {
            at += parser.parse(&packets[at..]).map_or(1, |parsed| parsed.1);
        }
    }
    sum
}
