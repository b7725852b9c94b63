//! A kernel module that does harm, made without a compiler.

use super::set_up;
use object::{Object, ObjectSection, ObjectSymbol};
use std::path::Path;
use std::process::Command;

/// Writes Debian's dummy.ko with `code` just after its init function's call of ftrace. Returns the
/// code's offset in that function.
pub fn patched_module(path: &Path, code: &[u8]) -> u64 {
    const RELOCATION_SIZE: usize = 24;
    let packed = set_up(&[], "kernel").with_file_name("kernel/drivers/net/dummy.ko.xz");
    let original = Command::new("xz").arg("-dc").arg(packed).output().unwrap().stdout;
    let elf = object::File::parse(&*original).unwrap();
    let start_of = |name| elf.section_by_name(name).unwrap().file_range().unwrap().0 as usize;
    let function = elf.symbol_by_name("init_module").unwrap().address();
    let text = elf.section_by_name(".init.text").unwrap();
    let relocated: Vec<_> = text.relocations().map(|(offset, _)| offset).collect();
    let place = relocated.iter().filter(|&&offset| offset > function).min().unwrap() + 4;

    // Without its last byte it has no signature, which would now be wrong.
    let mut module = original[..original.len() - 1].to_vec();
    module[start_of(".init.text") + place as usize..][..code.len()].copy_from_slice(code);
    for (index, offset) in relocated.iter().enumerate() {
        if (place..place + code.len() as u64).contains(offset) {
            module[start_of(".rela.init.text") + index * RELOCATION_SIZE..][..RELOCATION_SIZE]
                .fill(0);
        }
    }
    std::fs::write(path, module).unwrap();
    place - function
}
