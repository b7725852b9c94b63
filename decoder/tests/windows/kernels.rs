//! Kernels that are built in other ways than Debian's.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::Class::Own;

#[test]
fn calls_that_are_inlined_into_the_dispatcher_have_own_work_and_a_warning() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_dispatch("read");
    s.branch(false);
    s.enter_as(Own, "x64_sys_call");
    for callee in ["fdget_pos", "vfs_read", "mutex_unlock", "fput", "kfree"] {
        s.call(callee, |s| s.work(1));
    }
    s.exit_syscall(0);
    let decoded = s.check();
    assert_eq!(decoded.counts(Own), [Some(16)]);
    assert!(decoded.report.warnings.iter().any(|warning| warning.contains("inlined")));
}

#[test]
fn a_sanitizer_in_the_dispatcher_is_no_inlined_call() {
    let mut s = Scenario::new(Mode::Paused);
    s.enter_dispatch("read");
    s.branch(false);
    s.enter("x64_sys_call");
    for size in [1, 2, 4, 8, 16] {
        s.call(&format!("__asan_load{size}"), |s| s.work(1));
    }
    s.jump("__x64_sys_read");
    s.count_as(Own);
    s.exit_syscall(0);
    assert_eq!(s.check().report.warnings, [""; 0]);
}

#[test]
fn a_preamble_is_no_function_and_its_choice_is_part_of_the_path() {
    for prefix in ["__cfi_", "__pfx_"] {
        let mut s = Scenario::new(Mode::Paused);
        for target in ["pipe_read", "tty_read", "pipe_read"] {
            s.syscall("read", |s| {
                s.enter_indirectly(&format!("{prefix}{target}"));
                s.work(1);
                s.jump(target);
                s.ret();
            });
        }
        let decoded = s.check();
        assert_eq!(decoded.tree(&[Own]), ">__x64_sys_read(pipe_read)");
        let [pipe, tty, pipe_again] = [0, 1, 2].map(|index| decoded.windows[index].path);
        assert!(pipe == pipe_again && pipe != tty);
    }
}
