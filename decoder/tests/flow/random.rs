//! Random programs, traced in every way that a CPU may, decode to the path that they took.

use crate::encoder::{Encoder, MODE_64, PGD, PSBEND};
use crate::program::{Kind, Program};
use crate::{addresses_and_gaps, open};
use fastrand::Rng;
use ptslice_decoder::{Cut, Options, RawSetup, Window};
use std::collections::VecDeque;

/// Each lies just below a boundary of IP compression.
const BASES: [u64; 3] = [0x40_ff80, 0x7f00_ffff_ff80, 0xffff_ffff_8100_ff80];

/// Runs a program and traces it.
struct Cpu<'a> {
    program: &'a Program,
    chance: Rng,
    at: usize,
    path: Vec<u64>,
    stack: Vec<usize>,
    out: Encoder,
    bits: Vec<bool>,
    deferred: Vec<u64>,
    compressible: VecDeque<usize>,
    bits_per_packet: usize,
    defers: bool,
    compresses: bool,
    /// One instruction in so many has an interrupt, a PSB or the like before it.
    calm: u32,
}

impl<'a> Cpu<'a> {
    fn new(program: &'a Program, mut chance: Rng) -> Self {
        let mut out = Encoder::at(program.instructions[0].0);
        out.chance = chance.bool().then(|| chance.fork());
        Self {
            program,
            at: 0,
            path: Vec::new(),
            stack: Vec::new(),
            out,
            bits: Vec::new(),
            deferred: Vec::new(),
            compressible: VecDeque::new(),
            bits_per_packet: if chance.bool() { 6 } else { 47 },
            defers: chance.bool(),
            compresses: chance.u8(..4) > 0,
            calm: 4 << chance.u32(..10),
            chance,
        }
    }

    fn address(&self) -> u64 {
        self.program.instructions[self.at].0
    }

    /// Goes anywhere, and returns the address.
    fn wander(&mut self) -> u64 {
        self.at = self.chance.usize(..self.program.instructions.len());
        self.address()
    }

    /// The encoder, after any packets that say nothing of the flow.
    fn next_packet(&mut self) -> &mut Encoder {
        const IDLE: [&[u8]; 6] = [
            b"\0",
            b"\0\0\0",
            b"\x59\x82",
            b"\x0b",
            b"\x3f\x02",
            b"\x19\x01\x02\x03\x02\x82\x02\x82",
        ];
        while self.chance.u8(..5) == 0 {
            self.out.raw(IDLE[self.chance.usize(..IDLE.len())]);
        }
        &mut self.out
    }

    fn flush(&mut self) -> &mut Encoder {
        let bits = std::mem::take(&mut self.bits);
        self.next_packet().tnt(&bits);
        for target in std::mem::take(&mut self.deferred) {
            self.next_packet().tip(target);
        }
        self.next_packet()
    }

    fn decide(&mut self, bit: bool) {
        self.bits.push(bit);
        if self.bits.len() == self.bits_per_packet {
            self.flush();
        }
    }

    fn branch_anywhere(&mut self) {
        let target = self.wander();
        if self.defers && !self.bits.is_empty() {
            self.deferred.push(target);
        } else {
            self.flush().tip(target);
        }
    }

    fn push_return(&mut self) {
        self.stack.push(self.at);
        self.compressible.push_back(self.at);
        if self.compressible.len() > 64 {
            self.compressible.pop_front();
        }
    }

    fn pass_return(&mut self) {
        match self.stack.pop() {
            Some(caller) if self.chance.u8(..30) > 0 => self.at = caller,
            _ => _ = self.wander(),
        }
        if self.compresses && self.compressible.pop_back() == Some(self.at) {
            self.decide(true);
        } else {
            let target = self.address();
            self.flush().tip(target);
            self.compressible.clear();
        }
    }

    fn resume(&mut self) {
        let address = self.wander();
        if self.chance.u8(..4) == 0 {
            self.next_packet().psb().raw(MODE_64);
            if self.chance.bool() {
                self.next_packet().stray_fup(address - 2);
            }
            self.next_packet().raw(PSBEND);
            self.compressible.clear();
        }
        self.next_packet().raw(MODE_64).enable(address);
    }

    fn disturb(&mut self) {
        let address = self.address();
        self.flush();
        match self.chance.u8(..4) {
            0 => {
                self.out.header(address);
                self.compressible.clear();
            }
            1 => _ = self.out.raw(b"\x02\x03\x20\0"),
            2 => {
                self.out.fup(address);
                let handler = self.wander();
                self.next_packet().tip(handler);
            }
            _ => {
                self.out.fup(address);
                self.next_packet().raw(PGD);
                self.resume();
            }
        }
    }

    fn step(&mut self) {
        while self.chance.u32(..self.calm) == 0 {
            self.disturb();
        }
        let (address, kind) = self.program.instructions[self.at];
        self.path.push(address);
        self.at += 1;
        match kind {
            Kind::Plain => {}
            Kind::Conditional(target) => {
                let taken = self.chance.bool();
                self.at = if taken { target } else { self.at };
                self.decide(taken);
            }
            Kind::Jump(target) => self.at = target,
            Kind::Call(target) if target == self.at => {}
            Kind::Call(target) => {
                self.push_return();
                self.at = target;
            }
            Kind::IndirectJump => self.branch_anywhere(),
            Kind::IndirectCall => {
                self.push_return();
                self.branch_anywhere();
            }
            Kind::Return => self.pass_return(),
            Kind::Far if self.chance.bool() => self.branch_anywhere(),
            Kind::Far => {
                self.flush().raw(PGD);
                self.resume();
            }
        }
    }
}

fn check(seed: u64, size: usize) {
    let mut chance = Rng::with_seed(seed);
    let base = BASES[chance.usize(..BASES.len())];
    let program = Program::random(&mut chance, base);
    let mut cpu = Cpu::new(&program, chance);
    while cpu.out.bytes.len() < size {
        cpu.step();
    }
    let end = cpu.address();
    cpu.flush().stop(end);

    let trace = open(&cpu.out.bytes, &program.code, base, RawSetup::default());
    let ways = [(1, true), (3, true), (2, false)].map(|(threads, caches)| {
        let mut options = Options::default();
        (options.cut, options.threads, options.caches) = (Cut::Threads, threads, caches);
        options
    });
    let windows = ways.map(|options| {
        let (found, gaps) = addresses_and_gaps(&trace, &options);
        let same = found.iter().zip(&cpu.path).take_while(|(a, b)| a == b).count();
        let expected = (cpu.path.len(), cpu.path.len(), vec![]);
        assert_eq!((same, found.len(), gaps), expected, "seed {seed}, {options:?}");
        let mut windows = Vec::<Window>::new();
        trace.decode(&options, &mut windows).unwrap();
        windows
    });
    let total: u64 = windows[0].iter().map(|window| window.instructions.total).sum();
    assert_eq!(total, cpu.path.len() as u64, "seed {seed}");
    assert!(windows.iter().all(|other| *other == windows[0]), "seed {seed}");

    // This checks the encoder too, by a reading of the SDM that is not ours.
    #[cfg(feature = "libipt")]
    {
        let found = ptslice_decoder::verify::compare(&trace).unwrap();
        assert_eq!((found.agreed, found.difference.is_some()), (total, false), "seed {seed}");
    }
}

#[test]
fn short_streams_give_their_path() {
    (0..200).for_each(|seed| check(seed, 1500));
}

#[test]
fn streams_of_several_jobs_give_their_path() {
    (1000..1004).for_each(|seed| check(seed, 200 << 10));
}
