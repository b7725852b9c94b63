//! Tells whether the compiler has inlined system calls into the dispatcher, as Clang's LTO does.

use crate::code::Code;
use crate::code::elf::READ_SIZE;
use crate::disassembly;
use crate::model::View;
use ptslice_kernel::roles::{Role, Roles};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Far more than a dispatcher takes, even with all bodies inlined.
const MAX_SIZE: usize = 1 << 20;
/// One or two may be a compiler's helpers. Inlined bodies call dozens.
const MIN_OTHER_CALLEES: usize = 5;
/// What compilers call from any function, for sanitizers and hardening.
const INSTRUMENTATION: [&str; 7] =
    ["__sanitizer_", "__asan_", "__tsan_", "__msan_", "__ubsan_", "__stack_chk_", "stackleak_"];

/// A plain `x64_sys_call` leads only to `__x64_sys_*` functions. It reads the kernel's text directly,
/// since a pack should not take this for code that ran.
pub(super) fn has_inlined_bodies(code: &Code, view: View, switch: Range<u64>) -> bool {
    let size = MAX_SIZE.min((switch.end - switch.start) as usize);
    let (mut bytes, mut buffer) = (Vec::new(), [0; READ_SIZE]);
    while bytes.len() < size {
        let known = code.kernel.read(view.version, switch.start + bytes.len() as u64, &mut buffer);
        if known == 0 {
            break;
        }
        bytes.extend(buffer[..known].iter().take(size - bytes.len()));
    }
    let targets =
        disassembly::instructions(view, switch.start, &bytes).map(|each| each.near_branch_target());
    let targets: FxHashSet<_> =
        targets.filter(|target| *target != 0 && !switch.contains(target)).collect();
    let is_other_callee = |&target: &u64| {
        let Some(symbol) = code.kernel.symbol(view.version, target) else { return false };
        let is_instrumentation =
            |name: &&str| INSTRUMENTATION.iter().any(|prefix| name.starts_with(prefix));
        // Nearly all targets pass this quick test.
        if symbol
            .names
            .iter()
            .any(|name| name.starts_with("__x64_sys_") || is_instrumentation(name))
        {
            return false;
        }
        let roles = Roles::of(&symbol.names);
        ![Role::Body, Role::Thunk, Role::Tracer, Role::Dispatch]
            .into_iter()
            .any(|role| roles.has(role))
    };
    targets.into_iter().filter(is_other_callee).count() >= MIN_OTHER_CALLEES
}
