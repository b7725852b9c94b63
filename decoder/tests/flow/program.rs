//! Random x86 code, with what each instruction does.

use fastrand::Rng;

/// Targets are indices of instructions.
#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    Conditional(usize),
    Jump(usize),
    Call(usize),
    IndirectJump,
    IndirectCall,
    Return,
    Far,
}

pub struct Program {
    pub code: Vec<u8>,
    pub instructions: Vec<(u64, Kind)>,
}

const PLAIN: [&[u8]; 4] = [b"\x90", b"\x48\x01\xd8", b"\xb8\x02\x82\x02\x82", b"\x0f\x1f\x40\x00"];
/// SYSCALL, SYSRET, IRET and INT 0x80.
const FAR: [&[u8]; 4] = [b"\x0f\x05", b"\x48\x0f\x07", b"\x48\xcf", b"\xcd\x80"];

impl Program {
    /// Direct jumps and calls go forward, since no trace tells how often a loop of them ran.
    pub fn random(chance: &mut Rng, base: u64) -> Self {
        let count = chance.usize(20..600);
        // Each program has its own mix, so that some have long blocks and some have no TIP for long.
        let weights = [300, 60, 10, 20, 2, 6, 6, 20, 3].map(|most| chance.usize(1..=most));
        let pool: Vec<_> = (0..weights.len()).flat_map(|n| vec![n; weights[n]]).collect();
        let mut program = Self { code: Vec::new(), instructions: Vec::new() };
        let mut ends = Vec::new();
        for index in 0..count {
            let ahead = chance.usize(index + 1..count.max(index + 2));
            let choice = if index + 1 == count { 5 } else { pool[chance.usize(..pool.len())] };
            let (kind, bytes): (_, &[u8]) = match choice {
                0 => (Kind::Plain, PLAIN[chance.usize(..PLAIN.len())]),
                1 => (Kind::Conditional(chance.usize(..count)), b"\x0f\x84\0\0\0\0"),
                2 => (Kind::Jump(ahead), b"\xe9\0\0\0\0"),
                3 => (Kind::Call(ahead), b"\xe8\0\0\0\0"),
                4 => (Kind::Call(index + 1), b"\xe8\0\0\0\0"),
                5 => (Kind::IndirectJump, b"\xff\xe0"),
                6 => (Kind::IndirectCall, b"\xff\xd0"),
                7 => (Kind::Return, b"\xc3"),
                _ => (Kind::Far, FAR[chance.usize(..FAR.len())]),
            };
            program.instructions.push((base + program.code.len() as u64, kind));
            program.code.extend(bytes);
            ends.push(program.code.len());
        }
        for (&(_, kind), end) in program.instructions.iter().zip(ends) {
            if let Kind::Conditional(target) | Kind::Jump(target) | Kind::Call(target) = kind {
                let distance = program.instructions[target].0.wrapping_sub(base + end as u64);
                program.code[end - 4..end].copy_from_slice(&(distance as u32).to_le_bytes());
            }
        }
        program
    }
}
