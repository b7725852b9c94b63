//! Reading the running kernel's memory, and writing the part that is code as an ELF core.

use crate::commands::linux::rights::{self, Capability};
use crate::commands::linux::ring::PAGE;
use crate::exit::Unsupported;
use anyhow::{Context, Result, anyhow};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as LE, pod};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PATH: &str = "/proc/kcore";
const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;
type Header = FileHeader64<LE>;
type Segment = ProgramHeader64<LE>;

pub struct LiveKernel {
    file: File,
    header: Header,
    segments: Vec<Segment>,
}

impl LiveKernel {
    pub fn open() -> Result<Self> {
        let file = File::open(PATH).map_err(|error| Unsupported(explain(&error)))?;
        let read = |offset, length| {
            let mut bytes = vec![0; length];
            // Containers hide the file behind /dev/null.
            let hidden = |_| Unsupported(format!("{PATH} is empty\n{}", rights::as_root()));
            file.read_exact_at(&mut bytes, offset).map(|()| bytes).map_err(hidden)
        };
        let malformed = |()| anyhow!("{PATH} is not an ELF core");
        let header: Header = *pod::from_bytes(&read(0, size_of::<Header>())?).map_err(malformed)?.0;
        let length = usize::from(header.e_phnum.get(LE)) * size_of::<Segment>();
        let table = read(header.e_phoff.get(LE), length)?;
        let mut segments =
            pod::slice_from_all_bytes::<Segment>(&table).map_err(malformed)?.to_vec();
        segments.retain(|segment| segment.p_type.get(LE) == elf::PT_LOAD);
        Ok(Self { file, header, segments })
    }

    /// The highest range of addresses: the modules' area, on a kernel that has one.
    pub fn last_segment(&self) -> Option<Range<u64>> {
        let below = self.segments.iter().filter(|segment| segment.p_vaddr.get(LE) < VSYSCALL_PAGE);
        let last = below.max_by_key(|segment| segment.p_vaddr.get(LE))?;
        let start = last.p_vaddr.get(LE);
        Some(start..start.checked_add(last.p_memsz.get(LE))?)
    }

    /// What is not mapped reads as zeros.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_into(range.start, &mut bytes)?;
        Ok(bytes)
    }

    fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let offset = self.segments.iter().find_map(|segment| {
            let into = address.checked_sub(segment.p_vaddr.get(LE))?;
            (into < segment.p_memsz.get(LE)).then(|| segment.p_offset.get(LE) + into)
        });
        let offset = offset.with_context(|| format!("{PATH} holds nothing at {address:#x}"))?;
        self.file.read_exact_at(bytes, offset).with_context(|| format!("can't read {PATH}"))
    }

    /// Writes an ELF core with one segment for each range. Ranges are whole pages.
    pub fn copy(&self, ranges: &[Range<u64>], out: &mut File) -> Result<()> {
        let start =
            (size_of::<Header>() + ranges.len() * size_of::<Segment>()).next_multiple_of(PAGE);
        let mut header = self.header;
        header.e_phoff.set(LE, size_of::<Header>() as u64);
        header.e_phnum.set(LE, ranges.len() as u16);
        let mut head = pod::bytes_of(&header).to_vec();
        let mut offset = start as u64;
        for range in ranges {
            let mut segment = self.segments[0];
            segment.p_offset.set(LE, offset);
            segment.p_vaddr.set(LE, range.start);
            segment.p_paddr.set(LE, 0);
            segment.p_filesz.set(LE, range.end - range.start);
            segment.p_memsz.set(LE, range.end - range.start);
            head.extend(pod::bytes_of(&segment));
            offset += range.end - range.start;
        }
        head.resize(start, 0);
        out.write_all(&head)?;
        let mut buffer = vec![0; 256 << 10];
        for range in ranges {
            for address in range.clone().step_by(buffer.len()) {
                let length = buffer.len().min((range.end - address) as usize);
                self.read_into(address, &mut buffer[..length])?;
                out.write_all(&buffer[..length])?;
            }
        }
        Ok(())
    }
}

/// Whether this is only what the kernel fills unused or unmapped code memory with.
pub fn is_blank(bytes: &[u8]) -> bool {
    const INT3: u8 = 0xcc;
    bytes.iter().all(|&byte| byte == INT3) || bytes.iter().all(|&byte| byte == 0)
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => {
            format!(
                "this kernel has no {PATH}, the only true copy of its code\n  boot one built with CONFIG_PROC_KCORE=y"
            )
        }
        _ if rights::locked_down() => rights::LOCKDOWN.into(),
        _ if rights::has(Capability::SysRawio) && nix::unistd::geteuid().is_root() => {
            format!("can't read {PATH}: {error}")
        }
        _ => format!("only root may read the kernel's code from {PATH}\n{}", rights::as_root()),
    }
}
