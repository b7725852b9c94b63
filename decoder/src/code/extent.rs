//! Where code outside the core kernel ends, and what it is if it has no symbol. kallsyms has no sizes,
//! and there the next symbol may lie far beyond other code.

use super::change::PAGE;
use ptslice_kernel::symbols::Symbol;

const INT3: u8 = 0xcc;
/// So many equal bytes of padding are no part of any code.
const PADDING: usize = 8;
/// No function is longer.
const LONGEST: u64 = 1 << 20;
/// BPF programs lie in chunks of this size, and the first starts with the size of all.
const BPF_CHUNK: u64 = 64;

/// Whether bytes start with what the kernel fills unused code memory with.
pub(super) fn is_padding(bytes: &[u8]) -> bool {
    bytes.starts_with(&[INT3; PADDING]) || bytes.starts_with(&[0; PADDING])
}

/// The same, or with the last few bytes of it, which look like a probe's breakpoint.
pub(super) fn may_be_padding(bytes: &[u8]) -> bool {
    bytes.first() == Some(&INT3) || is_padding(bytes)
}

/// Where a symbol of a module or of BPF ends. `bytes_at` gives the code from an address on.
pub(super) fn end_of<'a>(symbol: &Symbol<'_>, bytes_at: impl Fn(u64) -> &'a [u8]) -> u64 {
    let start = symbol.range.start;
    let limit = symbol.range.end.min(start.saturating_add(LONGEST));
    let end = if symbol.module == Some("bpf") {
        end_of_program(symbol, &bytes_at).or_else(|| {
            let code = bytes_at(start);
            let code = &code[..code.len().min((limit - start) as usize)];
            Some(start + memchr::memmem::find(code, &[INT3; PADDING])? as u64)
        })
    } else {
        // Everything else has whole pages to itself.
        let last_bytes = (start | (PAGE - 1)..limit).step_by(PAGE as usize);
        let is_padded = |&last: &u64| is_padding(bytes_at(last - (PADDING as u64 - 1)));
        { last_bytes }.find(is_padded).map(|last| last + 1)
    };
    end.map_or(limit, |end| end.min(limit))
}

/// Trampolines have no such header.
fn end_of_program<'a>(symbol: &Symbol<'_>, bytes_at: impl Fn(u64) -> &'a [u8]) -> Option<u64> {
    let header = symbol.range.start & !(BPF_CHUNK - 1);
    let size = u64::from(u32::from_le_bytes(*bytes_at(header).first_chunk()?));
    let is_program = symbol.names.iter().any(|name| name.starts_with("bpf_prog_"));
    if !is_program || size == 0 || size % BPF_CHUNK != 0 {
        return None;
    }
    header.checked_add(size)
}

/// Against Indirect Target Selection, the kernel moves some indirect jumps into thunks that it makes
/// without symbols. They get the names of the like thunks that it is built with.
pub(super) fn its_thunk(address: u64, bytes: &[u8]) -> Option<Symbol<'static>> {
    macro_rules! names {
        ($($register:ident)*) => { [$(concat!("__x86_indirect_its_thunk_", stringify!($register))),*] };
    }
    const NAMES: [&str; 16] = names!(rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15);
    let (register, length) = match *bytes {
        [0xff, operand @ 0xe0..=0xe7, INT3, ..] => (operand & 7, 3),
        [0x41, 0xff, operand @ 0xe0..=0xe7, INT3, ..] => (8 + (operand & 7), 4),
        _ => return None,
    };
    let (range, name) = (address..address.checked_add(length)?, NAMES[usize::from(register)]);
    Some(Symbol { range, names: vec![name], module: None })
}
