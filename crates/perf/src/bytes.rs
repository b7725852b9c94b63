//! Shared input bytes, and reading them without trusting any length.

use crate::Error;
use bytemuck::Pod;
use memmap2::Mmap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

/// A part of a mapped file or of a buffer. Cloning it copies nothing.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

enum Owner {
    Mapped(Mmap),
    Buffer(Vec<u8>),
}

impl Bytes {
    /// Maps a regular file. Anything else could block or never end, and is refused unopened.
    pub fn map(path: &Path) -> Result<Self, Error> {
        let fail = |source| Error::Read { path: path.into(), source };
        let metadata = path.metadata().map_err(fail)?;
        if !metadata.is_file() {
            return Err(fail(std::io::Error::other("it is not a regular file")));
        }
        let file = File::open(path).map_err(fail)?;
        if metadata.len() == 0 {
            return Ok(Self::default());
        }
        // SAFETY: the bytes are only ever parsed as untrusted input. Recordings are appended to and
        // replaced by renaming, never rewritten in place.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(&file) }.map_err(fail)?;
        Ok(Self { range: 0..map.len(), owner: Arc::new(Owner::Mapped(map)) })
    }

    /// Gives the pages of a large mapped file back to the page cache, so that the memory in use doesn't
    /// grow with what was read. They come back when they are read again.
    pub fn release_pages(&self) {
        #[cfg(unix)]
        if let Owner::Mapped(map) = &*self.owner
            && map.len() > 4 << 20
        {
            // SAFETY: the mapping is a file's and is never written, so it reads the same afterwards.
            #[allow(unsafe_code)]
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }

    /// Calls [`Self::release_pages`] now and then, in a loop over a file's records.
    #[inline]
    pub fn release_pages_at(&self, record: usize) {
        if record.is_multiple_of(1 << 15) {
            self.release_pages();
        }
    }

    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let part = range_within(self.len(), offset, length)?;
        let range = self.range.start + part.start..self.range.start + part.end;
        Some(Self { owner: self.owner.clone(), range })
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Self {
        Self { range: 0..buffer.len(), owner: Arc::new(Owner::Buffer(buffer)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.owner {
            Owner::Mapped(map) => &map[self.range.clone()],
            Owner::Buffer(buffer) => &buffer[self.range.clone()],
        }
    }
}

#[inline]
pub fn range_within(size: usize, offset: u64, length: u64) -> Option<Range<usize>> {
    let end = offset.checked_add(length).filter(|&end| end <= size as u64)?;
    Some(offset as usize..end as usize)
}

/// Takes little-endian values off the front of a slice.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    pub fn read<T: Pod>(&mut self) -> Option<T> {
        self.take(size_of::<T>() as u64).map(bytemuck::pod_read_unaligned)
    }

    /// A structure that older writers end early; what they leave out is zero.
    pub fn read_padded<T: Pod>(&mut self) -> T {
        let mut value = T::zeroed();
        let (present, rest) = self.0.split_at(self.0.len().min(size_of::<T>()));
        bytemuck::bytes_of_mut(&mut value)[..present.len()].copy_from_slice(present);
        self.0 = rest;
        value
    }

    /// The bytes up to the next NUL, or to the end.
    pub fn c_string(&mut self) -> &'a [u8] {
        let (text, rest) = self.0.split_at(memchr::memchr(0, self.0).unwrap_or(self.0.len()));
        self.0 = rest.get(1..).unwrap_or_default();
        text
    }

    pub fn text(&mut self) -> String {
        String::from_utf8_lossy(at_most(self.c_string(), MAX_PATH)).into_owned()
    }
}

/// Names are repeated in messages and tables, so they are cut to what the kernel allows a symbol.
pub const MAX_NAME: usize = 512;
/// The kernel's limit too.
pub const MAX_PATH: usize = 4096;

pub fn at_most(bytes: &[u8], length: usize) -> &[u8] {
    &bytes[..bytes.len().min(length)]
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
