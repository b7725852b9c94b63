//! The emulator's log of the code that runs outside the core kernel. Its lines are notes.

use ptslice_softpt::request;
use std::arch::x86_64::__cpuid_count as cpuid;

pub struct CodeLog {
    /// How much of it we have.
    offset: u32,
}

impl CodeLog {
    /// Logs all from `address` up. `None` on a real machine.
    pub fn start(address: u64, module_list: Option<u64>) -> Option<Self> {
        if !ptslice_system::guest::in_guest() {
            return None;
        }
        if let Some(list) = module_list {
            cpuid(request::MODULE_LIST, list as u32);
        }
        let answer = cpuid(request::START, address as u32);
        (answer.eax == request::DONE).then_some(Self { offset: answer.ebx })
    }

    /// The lines since the last call.
    pub fn read(&mut self) -> Vec<u8> {
        let end = cpuid(request::FLUSH, 0).ebx;
        let unread = std::mem::replace(&mut self.offset, end)..end;
        let mut lines = Vec::new();
        for offset in unread.clone().step_by(16) {
            let piece = cpuid(request::READ, offset);
            lines.extend(bytemuck::bytes_of(&[piece.eax, piece.ebx, piece.ecx, piece.edx]));
        }
        lines.truncate(unread.len());
        lines
    }
}
