//! A checksum at the end of a saved boot. QEMU stops reading before it.

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK: usize = 4096;

pub fn append(path: &Path) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let length = file.metadata()?.len();
    file.write_all_at(&checksum(&file, length)?.to_le_bytes(), length)
}

pub fn holds(file: &File) -> io::Result<bool> {
    let mut stored = [0; 4];
    let length = file.metadata()?.len().checked_sub(4).ok_or(ErrorKind::UnexpectedEof)?;
    file.read_exact_at(&mut stored, length)?;
    Ok(checksum(file, length)? == u32::from_le_bytes(stored))
}

/// The file is as long as the guest's memory, but mostly holes. Blocks of zeros are left out, so that
/// holes need not be read and a copy that fills them has the same sum.
fn checksum(file: &File, length: u64) -> io::Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&length.to_le_bytes());
    let mut buffer = vec![0; 32 * BLOCK];
    let mut position = 0;
    loop {
        position = match lseek(file, position as i64, Whence::SeekData) {
            Ok(data) => data as u64 / BLOCK as u64 * BLOCK as u64,
            Err(Errno::ENXIO) => length,
            Err(_) => position,
        };
        if position >= length {
            return Ok(sum.finalize());
        }
        let size = buffer.len().min((length - position) as usize);
        file.read_exact_at(&mut buffer[..size], position)?;
        for block in buffer[..size].chunks(BLOCK) {
            if *block != [0; BLOCK][..block.len()] {
                sum.update(&position.to_le_bytes());
                sum.update(block);
            }
            position += BLOCK as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_but_filling_the_holes_is_found() {
        let saved = tempfile::NamedTempFile::new().unwrap();
        let file = saved.as_file();
        file.write_all_at(b"start", 0).unwrap();
        file.write_all_at(b"end", 1_000_000).unwrap();
        append(saved.path()).unwrap();
        let intact = std::fs::read(&saved).unwrap();
        assert!(holds(file).unwrap());
        for (offset, damage) in [(0, &[0; 5][..]), (500_000, b"x"), (1_000_002, b"x")] {
            file.write_all_at(damage, offset).unwrap();
            assert!(!holds(file).unwrap(), "at {offset}");
            file.write_all_at(&intact, 0).unwrap();
            assert!(holds(file).unwrap());
        }
        file.set_len(0).unwrap();
        assert!(holds(file).is_err());
    }
}
