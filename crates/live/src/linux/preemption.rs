//! Whether the kernel can switch tasks in the middle of a BPF program.
#![allow(unsafe_code)]

use super::version;
use ptslice_system::procfs::read_value;

/// For a raw tracepoint program at a system call. True unless it is known not to.
///
/// Linux 7.0 stopped disabling preemption around such programs.
pub fn may_preempt_raw_programs() -> bool {
    let build = read_value("/proc/sys/kernel/version").unwrap_or("PREEMPT".into());
    may_preempt(version::is_at_least(7, 0), &build, kernel_log)
}

/// `build` is what `uname -v` prints.
fn may_preempt(is_new: bool, build: &str, log: impl FnOnce() -> String) -> bool {
    match build.split(' ').find(|word| word.starts_with("PREEMPT")) {
        // Its patches have changed the tracepoints in older kernels too.
        Some("PREEMPT_RT") => true,
        None => false,
        Some(_) if !is_new => false,
        // The kernel logs its model at the boot and at each change. `preempt=` may have been ignored.
        Some("PREEMPT_DYNAMIC") => {
            let log = log();
            let model =
                log.rsplit_once("Dynamic Preempt: ").and_then(|(_, rest)| rest.lines().next());
            !matches!(model, Some("none" | "voluntary"))
        }
        Some(_) => true,
    }
}

/// Empty if we may not read it.
fn kernel_log() -> String {
    const READ_ALL: i32 = 3;
    let mut bytes = vec![0u8; 1 << 20];
    // SAFETY: the kernel writes at most the given length.
    let length = unsafe { libc::klogctl(READ_ALL, bytes.as_mut_ptr().cast(), bytes.len() as i32) };
    String::from_utf8_lossy(&bytes[..length.max(0) as usize]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_that_is_known_not_to_preempt_passes() {
        let (none, full) = ("[0.1] Dynamic Preempt: none\n", "[9.1] Dynamic Preempt: full\n");
        let ignored = "Dynamic Preempt: unsupported mode: none\n";
        for (is_new, build, log, expected) in [
            (false, "#1 SMP PREEMPT_DYNAMIC Debian", full, false),
            (false, "#1 SMP PREEMPT_RT Debian", "", true),
            (true, "#1 SMP Tue", "", false),
            (true, "#1 SMP PREEMPT Tue", "", true),
            (true, "#1 SMP PREEMPT_DYNAMIC Tue", none, false),
            (true, "#1 SMP PREEMPT_DYNAMIC Tue", &[none, full].concat(), true),
            (true, "#1 SMP PREEMPT_DYNAMIC Tue", ignored, true),
            (true, "#1 SMP PREEMPT_DYNAMIC Tue", "", true),
        ] {
            assert_eq!(may_preempt(is_new, build, || log.into()), expected, "{build} {log}");
        }
    }
}
