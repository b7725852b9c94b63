//! Clearing the kernel's pages in one step. QEMU takes one for each byte, and a recorder's buffers are
//! megabytes long.

use crate::machine::{Machine, Register};

/// `rep stosb`
pub const INSTRUCTION: &[u8] = &[0xf3, 0xaa];
/// A write to user space may need a fault, to copy a shared page.
pub const KERNEL_SPACE: u64 = 1 << 63;
const PAGE: u64 = 4096;
const DIRECTION_FLAG: u64 = 1 << 10;

/// Does the work of an [`INSTRUCTION`] that is about to clear whole pages from `lowest` up, as far as they
/// are present. No breakpoint sees this, and no trace or counter.
pub fn take_over(machine: &mut impl Machine, lowest: u64) {
    let mut left = machine.register(Register::Rcx);
    if left == 0 || !left.is_multiple_of(PAGE) {
        return;
    }
    let mut address = machine.register(Register::Rdi);
    let is_clearing = machine.register(Register::Rax) as u8 == 0
        && machine.register(Register::Rflags) & DIRECTION_FLAG == 0;
    if !is_clearing || !address.is_multiple_of(PAGE) || address < lowest {
        return;
    }
    while left > 0 && machine.write_virtual(address, &[0; PAGE as usize]) {
        (address, left) = (address.wrapping_add(PAGE), left - PAGE);
    }
    machine.set_register(Register::Rdi, address);
    machine.set_register(Register::Rcx, left);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;
    use Register::{Rax, Rcx, Rdi, Rflags};

    /// Returns RDI, RCX and how many bytes were cleared, of a memory that ends at 0x10000.
    fn after(changed: &[(Register, u64)]) -> [u64; 3] {
        let mut machine = Fake { memory: vec![1; 0x10000], ..Fake::default() };
        for &(register, value) in [(Rdi, 0x2000), (Rcx, 0x3000)].iter().chain(changed) {
            machine.set_register(register, value);
        }
        take_over(&mut machine, 0x2000);
        let cleared = machine.memory.iter().filter(|&&byte| byte == 0).count() as u64;
        [machine.register(Rdi), machine.register(Rcx), cleared]
    }

    #[test]
    fn whole_pages_are_cleared_and_all_else_is_left_to_the_instruction() {
        assert_eq!(after(&[]), [0x5000, 0, 0x3000]);
        assert_eq!(after(&[(Rdi, 0xf000)]), [0x10000, 0x2000, 0x1000]);
        for other in [(Rax, 0xcc), (Rcx, 0x1001), (Rdi, 0x2008), (Rdi, 0x1000), (Rflags, 0x400)] {
            assert_eq!(after(&[other])[2], 0);
        }
    }
}
