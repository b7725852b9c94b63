//! The log of traced instructions, against which decoders are tested.
//!
//! It is a row of little-endian 64-bit words. A word of 4096 or more is the address of an instruction
//! that retired while packets were enabled. A smaller one is a [`Mark`], and one value follows it.

use std::fs::File;
use std::io::{BufWriter, Write};

#[derive(Clone, Copy)]
pub enum Mark {
    /// Packets became enabled, at this TSC.
    Begin = 1,
    /// They became disabled, at this TSC.
    End,
    /// An interrupt or exception came before the instruction at this address.
    Async,
    /// The output was full, at this TSC.
    Stop,
    /// An overflow began, at this TSC.
    Overflow,
}

#[derive(Default)]
pub struct Log(Option<BufWriter<File>>);

impl Log {
    pub fn to(file: File) -> Self {
        Self(Some(BufWriter::with_capacity(1 << 16, file)))
    }

    pub fn mark(&mut self, mark: Mark, value: u64) {
        self.words([mark as u64, value]);
    }

    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) {
        self.write(|file| {
            words.into_iter().try_for_each(|word| file.write_all(&word.to_le_bytes()))
        });
    }

    pub fn flush(&mut self) {
        self.write(Write::flush);
    }

    fn write(&mut self, action: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>) {
        if let Some(Err(error)) = self.0.as_mut().map(action) {
            eprintln!("softpt: the execution log is cut short: {error}");
            self.0 = None;
        }
    }
}
