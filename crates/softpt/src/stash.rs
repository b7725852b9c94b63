//! The stash: files on the host that the guest writes with one instruction, and that outlive its crash.
//!
//! A write involves neither the guest's kernel nor an interrupt, and a crash can't cut it in half. The
//! crate's front page describes the request and the files.

use crate::machine::{Machine, Register};
use crate::pt::Unstored;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// EAX for a request. The leaf lies in the range that is reserved for hypervisors.
pub const LEAF: u32 = 0x4f50_5453;
/// RCX for a request to copy within the guest's memory. Any other value asks for a write.
const COPY: u64 = 1;
const WRITTEN: u64 = 1;
const FAILED: u64 = 2;
/// How much of the guest's memory is read at a time.
const CHUNK: u64 = 1 << 20;
const PAGE: u64 = 4096;

#[derive(Clone)]
pub struct Stash {
    pub directory: PathBuf,
}

impl Stash {
    /// Does the work of a CPUID that asks for [`LEAF`].
    pub fn serve(&self, machine: &mut impl Machine) {
        let result = if self.obey(machine).is_some() { WRITTEN } else { FAILED };
        let (cr3, cr4) = (machine.register(Register::Cr3), machine.register(Register::Cr4));
        machine.set_register(Register::Rax, result);
        machine.set_register(Register::Rcx, cr4);
        machine.set_register(Register::Rdx, cr3);
    }

    fn obey(&self, machine: &mut impl Machine) -> Option<()> {
        let request = machine.register(Register::Rdx);
        let (words, _) = machine.read_virtual(request, 32)?.as_chunks();
        let words = [0, 1, 2, 3].map(|n| u64::from_le_bytes(words[n]));
        if machine.register(Register::Rcx) == COPY {
            let [cr3, destination, source, length] = words;
            let callers_cr3 = machine.register(Register::Cr3);
            machine.set_register(Register::Cr3, cr3);
            let result = copy(machine, destination, source..source.saturating_add(length));
            machine.set_register(Register::Cr3, callers_cr3);
            result
        } else {
            self.write(machine, words)
        }
    }

    fn write(&self, machine: &mut impl Machine, words: [u64; 4]) -> Option<()> {
        let [number, offset, address, length] = words;
        let end = offset.checked_add(length)?;
        let path = self.directory.join(number.to_string());
        let file = File::options().write(true).create(true).truncate(false).open(path).ok()?;
        for done in (0..length).step_by(CHUNK as usize) {
            let size = CHUNK.min(length - done) as usize;
            let bytes = machine.read_virtual(address.checked_add(done)?, size)?;
            file.write_all_at(bytes, offset + done).ok()?;
        }
        file.set_len(end).ok()
    }

    pub fn create_values(&self) -> std::io::Result<File> {
        File::create(self.directory.join("values"))
    }

    pub fn save_code_log(&self, log: &str) {
        // Without the file, a decoder has gaps where it lacks code.
        let _ = fs::write(self.directory.join("code"), log);
    }

    pub fn save_unstored(&self, cpu: u32, unstored: &Unstored) {
        let position = [unstored.region, unstored.offset].map(u64::to_le_bytes);
        let bytes = [position.as_flattened(), &unstored.packets].concat();
        // The reader says so if the file is missing.
        let _ = fs::write(self.directory.join(format!("unstored.cpu{cpu}")), bytes);
    }
}

/// A page of the source that is not present reads as zeros, as it does in /proc/kcore.
fn copy(machine: &mut impl Machine, destination: u64, source: Range<u64>) -> Option<()> {
    let mut buffer = [0; PAGE as usize];
    let mut address = source.start;
    while address < source.end {
        let piece = &mut buffer[..(PAGE - address % PAGE).min(source.end - address) as usize];
        match machine.read_virtual(address, piece.len()) {
            Some(bytes) => piece.copy_from_slice(bytes),
            None => piece.fill(0),
        }
        if !machine.write_virtual(destination.checked_add(address - source.start)?, piece) {
            return None;
        }
        address += piece.len() as u64;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;

    #[test]
    fn a_write_ends_the_file_and_a_bad_address_fails() {
        let directory = std::env::temp_dir().join(format!("softpt-stash-{}", std::process::id()));
        fs::create_dir_all(&directory).unwrap();
        let (stash, mut machine) = (Stash { directory: directory.clone() }, Fake::default());
        machine.write_physical(0x200, b"abcdef");
        machine.set_register(Register::Cr3, 0x5000);
        let mut request = |words: [u64; 4]| {
            machine.write_physical(0x100, words.map(u64::to_le_bytes).as_flattened());
            machine.set_register(Register::Rdx, 0x100);
            stash.serve(&mut machine);
            assert_eq!(machine.register(Register::Rdx), 0x5000);
            machine.register(Register::Rax)
        };
        assert_eq!(request([7, 0, 0x200, 6]), WRITTEN);
        assert_eq!(request([7, 2, 0x204, 2]), WRITTEN);
        assert_eq!(request([7, 4, 0xdead_0000, 2]), FAILED);
        assert_eq!(request([7, u64::MAX, 0x200, 2]), FAILED);
        assert_eq!(fs::read(directory.join("7")).unwrap(), b"abef");
        fs::remove_dir_all(directory).unwrap();
    }

    #[test]
    fn a_copy_has_zeros_for_what_is_absent_and_leaves_cr3_as_it_was() {
        let (stash, mut machine) = (Stash { directory: PathBuf::new() }, Fake::default());
        let last_two = machine.memory.len() as u64 - 2;
        machine.write_physical(last_two, b"ab");
        machine.write_physical(0x200, b"......");
        machine.set_register(Register::Cr3, 0x5000);
        for (destination, status) in [(0x201, WRITTEN), (0xdead_0000, FAILED)] {
            let words = [0x4000, destination, last_two, 4];
            machine.write_physical(0x100, words.map(u64::to_le_bytes).as_flattened());
            machine.set_register(Register::Rdx, 0x100);
            machine.set_register(Register::Rcx, COPY);
            stash.serve(&mut machine);
            assert_eq!(machine.register(Register::Rax), status);
            assert_eq!(machine.register(Register::Cr3), 0x5000);
        }
        assert_eq!(&machine.memory[0x200..0x206], b".ab\0\0.");
    }
}
