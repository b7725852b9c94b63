//! Reading the running kernel's memory, and writing the part that is code as an ELF core.

use crate::linux::cpuinfo::CpuInfo;
use crate::linux::rights::{self, Capability};
use crate::linux::ring::PAGE;
use anyhow::{Context, Result, anyhow};
use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::{Elf, Header, ProgramHeader};
use ptslice_system::{Unsupported, stash};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// What the kernel fills unused code memory with.
const INT3: u8 = 0xcc;
const PATH: &str = "/proc/kcore";
/// No device is mapped from here up to the end of the modules.
const LOWEST_CODE: u64 = 0xffff_ffff_8000_0000;
const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;
pub const ELF_64: Ctx = Ctx { container: Container::Big, le: Endian::Little };

pub struct LiveKernel {
    file: File,
    /// The loadable ones.
    segments: Vec<ProgramHeader>,
    /// With `--vm`, the kernel's page tables. Through them the emulator copies code a hundred times
    /// as fast as the emulated kernel does.
    cr3: Option<u64>,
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
        let malformed = |_| anyhow!("{PATH} is not an ELF core");
        // The file seems to be petabytes long, so only its headers are parsed.
        let header = Elf::parse_header(&read(0, Header::size(ELF_64))?).map_err(malformed)?;
        let count = usize::from(header.e_phnum);
        let table = read(header.e_phoff, count * ProgramHeader::size(ELF_64))?;
        let mut segments = ProgramHeader::parse(&table, 0, count, ELF_64).map_err(malformed)?;
        segments.retain(|segment| segment.p_type == PT_LOAD);
        Ok(Self { file, segments, cr3: None })
    }

    /// Lets the emulator do the reading, if the host has offered that.
    pub fn with_emulators_help(self) -> Self {
        /// With page table isolation, the tables for user space follow the kernel's in memory.
        const USER_TABLES: u64 = 1 << 12;
        let kernels_cr3 = |paging: stash::Paging| {
            let is_isolated = CpuInfo::read().get("flags").split(' ').any(|flag| flag == "pti");
            if is_isolated { paging.cr3 & !USER_TABLES } else { paging.cr3 }
        };
        Self { cr3: stash::paging().map(kernels_cr3), ..self }
    }

    /// The highest range of addresses: the modules' area, on a kernel that has one.
    pub fn last_segment(&self) -> Option<Range<u64>> {
        let below = self.segments.iter().filter(|segment| segment.p_vaddr < VSYSCALL_PAGE);
        let last = below.max_by_key(|segment| segment.p_vaddr)?;
        let start = last.p_vaddr;
        Some(start..start.checked_add(last.p_memsz)?)
    }

    /// What is not mapped reads as zeros.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_into(range.start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn page(&self, address: u64) -> Option<Vec<u8>> {
        self.read(address..address + PAGE as u64).ok()
    }

    #[allow(unsafe_code)]
    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let offset = self.segments.iter().find_map(|segment| {
            let into = address.checked_sub(segment.p_vaddr)?;
            (into < segment.p_memsz).then(|| segment.p_offset + into)
        });
        let offset = offset.with_context(|| format!("{PATH} holds nothing at {address:#x}"))?;
        if let Some(cr3) = self.cr3
            && address >= LOWEST_CODE
            // SAFETY: they are this process's tables, and the kernel's side of them has user space too.
            && unsafe { stash::read_memory(cr3, address, bytes) }
        {
            return Ok(());
        }
        self.file.read_exact_at(bytes, offset).with_context(|| format!("can't read {PATH}"))
    }

    /// Writes an ELF core with one segment for each range. Ranges are whole pages.
    pub fn copy(&self, ranges: &[Range<u64>], out: &mut dyn Write) -> Result<()> {
        out.write_all(&core_headers(ranges)?)?;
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

/// The start of an ELF core, padded to a page, after which the ranges' bytes follow in order.
fn core_headers(ranges: &[Range<u64>]) -> Result<Vec<u8>> {
    use object::{elf, write::elf as write};
    let mut bytes = Vec::new();
    let mut writer = write::Writer::new(object::Endianness::Little, true, &mut bytes);
    writer.reserve_file_header();
    writer.reserve_program_headers(ranges.len() as u32);
    writer.write_file_header(&write::FileHeader {
        os_abi: elf::ELFOSABI_NONE,
        abi_version: 0,
        e_type: elf::ET_CORE,
        e_machine: elf::EM_X86_64,
        e_entry: 0,
        e_flags: Default::default(),
    })?;
    let start = (writer.reserved_len() as usize).next_multiple_of(PAGE);
    let mut offset = start as u64;
    for range in ranges {
        let size = range.end - range.start;
        writer.write_program_header(&write::ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_W | elf::PF_X,
            p_offset: offset,
            p_vaddr: range.start,
            p_paddr: 0,
            p_filesz: size,
            p_memsz: size,
            p_align: PAGE as u64,
        });
        offset += size;
    }
    bytes.resize(start, 0);
    Ok(bytes)
}

/// Whether this is only what the kernel fills unused or unmapped code memory with.
pub fn is_blank(bytes: &[u8]) -> bool {
    match bytes {
        [] => true,
        // Each byte equals the one before it.
        [INT3 | 0, rest @ ..] => bytes.starts_with(rest),
        _ => false,
    }
}

pub fn length_before_padding(code: &[u8]) -> usize {
    memchr::memmem::find(code, &[INT3; 8]).unwrap_or(code.len())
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
