//! Finding an instruction's opcode.

/// An instruction's prefixes, and the rest of it.
pub fn split_prefixes(instruction: &[u8]) -> (&[u8], &[u8]) {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    instruction.split_at(instruction.iter().take_while(is_prefix).count())
}
