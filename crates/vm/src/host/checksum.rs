//! A saved boot's file, which is as long as the guest's memory but mostly holes: filling it, and the
//! checksum at its end. QEMU stops reading before that.

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

const BLOCK: usize = 4096;
const PIECE: usize = 32 * BLOCK;

/// Copies all but the zeros to the same places in `to`.
pub fn copy_sparsely(from: &File, to: &File) -> io::Result<()> {
    for_each_piece(from, from.metadata()?.len(), |position, piece| {
        if piece.chunks(BLOCK).all(is_zeros) { Ok(()) } else { to.write_all_at(piece, position) }
    })
}

pub fn append(file: &File) -> io::Result<()> {
    let length = file.metadata()?.len();
    file.write_all_at(&checksum(file, length)?.to_le_bytes(), length)
}

pub fn holds(file: &File) -> io::Result<bool> {
    let mut stored = [0; 4];
    let length = file.metadata()?.len().checked_sub(4).ok_or(ErrorKind::UnexpectedEof)?;
    file.read_exact_at(&mut stored, length)?;
    Ok(checksum(file, length)? == u32::from_le_bytes(stored))
}

/// Blocks of zeros are left out, so that holes need not be read and a copy that fills them has the
/// same sum.
fn checksum(file: &File, length: u64) -> io::Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&length.to_le_bytes());
    for_each_piece(file, length, |start, piece| {
        let blocks = (start..).step_by(BLOCK).zip(piece.chunks(BLOCK));
        for (position, block) in blocks.filter(|(_, block)| !is_zeros(block)) {
            sum.update(&position.to_le_bytes());
            sum.update(block);
        }
        Ok(())
    })?;
    Ok(sum.finalize())
}

fn is_zeros(block: &[u8]) -> bool {
    *block == [0; BLOCK][..block.len()]
}

/// Visits all the data before `length`, in pieces that begin at whole blocks, each with its position.
fn for_each_piece(
    file: &File,
    length: u64,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; PIECE];
    let mut position = 0;
    while position < length {
        position = match lseek(file, position as i64, Whence::SeekData) {
            Ok(data) => data as u64 / BLOCK as u64 * BLOCK as u64,
            Err(Errno::ENXIO) => length,
            Err(_) => position,
        };
        if position >= length {
            break;
        }
        // Linux caches an aligned piece as one folio, which a page fault can then map at once.
        let end = (position + 1).next_multiple_of(PIECE as u64).min(length);
        let piece = &mut buffer[..(end - position) as usize];
        file.read_exact_at(piece, position)?;
        visit(position, piece)?;
        position = end;
    }
    Ok(())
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
        append(file).unwrap();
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

    #[test]
    fn a_sparse_copy_has_the_same_bytes_and_spares_what_lies_after_them() {
        let [from, to] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        for (offset, bytes) in [(5, &b"a"[..]), (PIECE - 1, b"bc"), (3 * PIECE, &[0; 2 * PIECE])] {
            from.as_file().write_all_at(bytes, offset as u64).unwrap();
        }
        to.as_file().write_all_at(b"devices", 5 * PIECE as u64).unwrap();
        copy_sparsely(from.as_file(), to.as_file()).unwrap();
        let [from, to] = [from, to].map(|file| std::fs::read(file).unwrap());
        assert!(to == [&from[..], b"devices"].concat());
    }
}
