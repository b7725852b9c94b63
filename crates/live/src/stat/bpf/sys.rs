//! Creating maps and loading programs.
#![allow(unsafe_code)]

use super::asm::Instruction;
use crate::linux::bpf::{address, bpf, open, pair, program_info};
use memmap2::{MmapOptions, MmapRaw};
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE: u32 = 2;
const PROGRAM_LOAD: u32 = 5;
const RAW_TRACEPOINT_OPEN: u32 = 17;

const MAPPABLE: u32 = 1 << 10;
/// The kernel offers its counter helpers only to programs that may also be used under the GPL.
const LICENCE: &CStr = c"Dual MIT/GPL";

#[derive(Clone, Copy)]
pub enum MapKind {
    Hash = 1,
    Array = 2,
    PerfEvents = 4,
    PerCpuArray = 6,
}

#[derive(Clone, Copy)]
pub enum ProgramKind {
    Tracepoint = 5,
    PerfEvent = 7,
    RawTracepoint = 17,
}

pub struct Map(OwnedFd);

impl Map {
    pub fn new(
        kind: MapKind,
        key_size: usize,
        value_size: usize,
        entries: u32,
    ) -> io::Result<Self> {
        Self::with_flags(kind, [key_size, value_size], entries, 0)
    }

    fn with_flags(kind: MapKind, sizes: [usize; 2], entries: u32, flags: u32) -> io::Result<Self> {
        let [key_size, value_size] = sizes.map(|size| size as u32);
        let attr = [pair(kind as u32, key_size), pair(value_size, entries), flags.into()];
        // SAFETY: the command takes no address, and returns a new descriptor.
        unsafe { open(MAP_CREATE, &attr) }.map(Self)
    }

    /// For each CPU, the event that a program reads there.
    pub fn of_events<'a, E: AsFd + 'a>(
        cpu_limit: u32,
        events: impl IntoIterator<Item = (u32, &'a E)>,
    ) -> io::Result<Self> {
        let map = Self::new(MapKind::PerfEvents, 4, 4, cpu_limit)?;
        for (cpu, event) in events {
            let event = event.as_fd().as_raw_fd();
            // SAFETY: this map's keys and values have four bytes, as these two do.
            unsafe { bpf(MAP_UPDATE, &[map.fd() as u64, address(&cpu), address(&event), 0]) }?;
        }
        Ok(map)
    }

    pub fn fd(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

/// An array that we read in place. While a bpf(2) call looks into a map, the kernel skips the
/// tracepoint programs on that CPU, and hides their tracepoints from other tools as well.
pub struct SharedArray {
    pub map: Map,
    memory: MmapRaw,
    words: usize,
}

impl SharedArray {
    pub fn new(words: usize, entries: usize) -> io::Result<Self> {
        let map = Map::with_flags(MapKind::Array, [4, 8 * words], entries as u32, MAPPABLE)?;
        let memory = MmapOptions::new().len(8 * words * entries).map_raw(map.fd())?;
        Ok(Self { map, memory, words })
    }

    pub fn entry(&self, index: usize) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and any bits are valid.
        let all = unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8)
        };
        &all[index * self.words..][..self.words]
    }
}

pub struct Program(OwnedFd);

impl Program {
    /// `name` shows in profiles and in bpftool, cut to 15 bytes.
    pub fn load(kind: ProgramKind, name: &str, code: &[Instruction]) -> io::Result<Self> {
        let mut padded = [0; 16];
        padded.iter_mut().zip(name.bytes().take(15)).for_each(|(to, byte)| *to = byte);
        let [name_start, name_end]: [u64; 2] = bytemuck::cast(padded);
        let load = |log: &mut [u8]| {
            let attr = [
                pair(kind as u32, code.len() as u32),
                address(code),
                address(LICENCE),
                pair((!log.is_empty()).into(), log.len() as u32),
                if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
                0,
                name_start,
                name_end,
            ];
            // SAFETY: each address comes with its length, and the command returns a new descriptor.
            unsafe { open(PROGRAM_LOAD, &attr) }
        };
        load(&mut []).map(Self).map_err(|error| {
            let mut log = vec![0; 1 << 20];
            let _ = load(&mut log);
            let log = String::from_utf8_lossy(&log);
            // The verifier's complaint is followed by a line of statistics.
            match log.trim_end_matches(['\0', '\n']).lines().nth_back(1) {
                Some(complaint) => io::Error::other(format!("the verifier says: {complaint}")),
                None => error,
            }
        })
    }

    pub fn fd(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// The program runs for as long as the result is kept.
    pub fn attach_raw(&self, tracepoint: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the kernel reads the name up to its NUL, and returns a new descriptor.
        unsafe { open(RAW_TRACEPOINT_OPEN, &[address(tracepoint), self.fd() as u64]) }
    }

    /// How often the kernel did not run it, because the CPU was busy with BPF already.
    pub fn skipped_runs(&self) -> u64 {
        const RECURSION_MISSES: usize = 26;
        program_info(&self.0).map_or(0, |info| info[RECURSION_MISSES])
    }
}
