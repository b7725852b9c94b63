//! What a register or memory may have held. The trace has no data, but it has every instruction, so
//! constants can be followed from where they are made; all else is a nameless value plus an offset.

use super::walk::arithmetic::Operator;
use iced_x86::Mnemonic;
use std::rc::Rc;

pub const CONSTANT: u32 = 0;
pub const STACK: u32 = 1;
pub const SEGMENT: u32 = 2;

/// One thing that a value may be. Places are indexes into the instructions that were run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guess {
    /// Which unknown quantity `offset` is added to.
    pub base: u32,
    pub offset: u64,
    /// Where it was made.
    pub made: usize,
    /// The first instruction that picked it by the flags.
    pub picked: Option<usize>,
    /// Where it, or what it was computed from, was read from memory that others may write.
    pub loaded: Option<usize>,
}

impl Guess {
    pub fn constant(&self) -> Option<u64> {
        (self.base == CONSTANT).then_some(self.offset)
    }

    /// As an `int` or as a `long`.
    pub fn errno(&self) -> Option<u32> {
        let value = self.constant().filter(|value| matches!(value >> 32, 0 | 0xffff_ffff))?;
        ptslice_decoder::syscall::errno_of((value as i32).into())
    }
}

pub type Value = Rc<[Guess]>;

/// The one constant that a value is, unless another CPU could have changed it.
pub fn exact(value: &Value) -> Option<u64> {
    if let [only @ Guess { loaded: None, .. }] = &value[..] { only.constant() } else { None }
}

fn mask(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes.clamp(1, 8))
}

pub fn cut(guess: &Guess, bytes: usize) -> Guess {
    Guess { offset: guess.constant().map_or(guess.offset, |value| value & mask(bytes)), ..*guess }
}

pub fn signed(value: &Value, bytes: usize) -> Value {
    let shift = 64 - 8 * bytes.clamp(1, 8);
    let extend = |value: u64| ((value << shift) as i64 >> shift) as u64;
    value
        .iter()
        .map(|guess| Guess { offset: guess.constant().map_or(guess.offset, extend), ..*guess })
        .collect()
}

/// A narrow write keeps a register's upper part. If that is unknown, it is about to be cleared.
pub fn merged(old: &Value, new: &Value, bytes: usize) -> Value {
    let upper = |index: usize| old.get(if old.len() == new.len() { index } else { 0 })?.constant();
    let merge = |(index, low): (usize, &Guess)| match low.constant().zip(upper(index)) {
        Some((value, upper)) => Guess { offset: upper & !mask(bytes) | value, ..*low },
        None => *low,
    };
    new.iter().enumerate().map(merge).collect()
}

/// `None` for an instruction that isn't followed, or that writes no result.
pub fn operate(mnemonic: Mnemonic, a: u64, b: u64, bits: u32) -> Option<u64> {
    let b = match mnemonic {
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Mul | Mnemonic::Xadd => return None,
        Mnemonic::Inc | Mnemonic::Dec => 1,
        _ => b,
    };
    Operator::of(mnemonic).apply(a, b, (bits / 8).into())
}
