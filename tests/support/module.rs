//! Modules for the guest's kernel, made with only a C compiler.

use super::{set_up, stdout_of};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const KERNEL_FLAGS: &str = "-O2 -g -mcmodel=kernel -mno-red-zone -mgeneral-regs-only -fno-pic \
    -ffreestanding -fno-stack-protector -fno-asynchronous-unwind-tables -fcf-protection=branch \
    -fno-jump-tables -mindirect-branch=thunk-extern -mindirect-branch-register \
    -r -nostdlib -Wl,--build-id";

pub fn workloads() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads")
}

/// Makes DIRECTORY/priced.ko. The source names the `-D` flags that give other builds.
pub fn build(directory: &Path, flags: &[&str]) -> PathBuf {
    build_from(&workloads().join("priced.c"), directory, flags)
}

/// The same from another copy of the source. A relative path is one in `directory`.
pub fn build_from(source: &Path, directory: &Path, flags: &[&str]) -> PathBuf {
    static LAYOUT: LazyLock<Vec<String>> = LazyLock::new(layout);
    std::fs::create_dir_all(directory).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(directory).args(KERNEL_FLAGS.split_whitespace()).args(&*LAYOUT);
    stdout_of(
        compiler.args(flags).arg("-I").arg(workloads()).arg(source).args(["-o", "priced.ko"]),
    );
    directory.join("priced.ko")
}

/// What the kernel checks in a module, read from one that was built with it.
fn layout() -> Vec<String> {
    let bytes = dummy_module();
    let elf = object::File::parse(&*bytes).unwrap();
    let module = elf.section_by_name(".gnu.linkonce.this_module").unwrap();
    let pointer_to = |name| {
        let function = RelocationTarget::Symbol(elf.symbol_by_name(name).unwrap().index());
        module.relocations().find(|(_, relocation)| relocation.target() == function).unwrap().0
    };
    let name_at = module.data().unwrap().windows(5).position(|text| text == b"dummy").unwrap();
    let information = elf.section_by_name(".modinfo").unwrap().data().unwrap();
    let information = String::from_utf8_lossy(information);
    let vermagic = information.split('\0').find_map(|line| line.strip_prefix("vermagic=")).unwrap();
    vec![
        format!("-DMODULE_SIZE={}", module.size()),
        format!("-DNAME_AT={name_at}"),
        format!("-DINIT_AT={}", pointer_to("init_module")),
        format!("-DEXIT_AT={}", pointer_to("cleanup_module")),
        format!("-DVERMAGIC=\"{vermagic}\""),
    ]
}

/// Writes Debian's dummy.ko with `code` just after its init function's call of ftrace. Returns the
/// code's offset in that function.
pub fn patched_module(path: &Path, code: &[u8]) -> u64 {
    const RELOCATION_SIZE: usize = 24;
    let original = dummy_module();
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

fn dummy_module() -> Vec<u8> {
    let packed = set_up(&[], "kernel").with_file_name("kernel/drivers/net/dummy.ko.xz");
    Command::new("xz").arg("-dc").arg(packed).output().unwrap().stdout
}
