//! What the kernel's function names mean for windows. This table is all that ptslice knows of the
//! kernel's code, so it lists the names of old and new kernels alike.

use crate::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Where a system call's own work starts.
    Body,
    Dispatch,
    /// Dispatches the calls of 32-bit tasks.
    Dispatch32,
    Tracer,
    Schedule,
    Softirq,
    /// Stands for a return or a jump, and belongs to whoever uses it.
    Thunk,
    /// A thunk whose call and return together make an indirect jump.
    Retpoline,
    /// Changes to another thread's stack.
    Switch,
    /// Starts the trace when a thread is switched in.
    StartsTrace,
    /// The first function that is the scheduler's again, after perf has started the trace.
    AfterSwitchIn,
    /// Is entered once for each sample that is written.
    WritesSample,
    /// Lies between a trigger and the code that hit it.
    TriggerPath,
    IrqHandler,
    FaultHandler,
    ProbeHandler,
}

/// `*` stands for anything, at either end of a name.
const RULES: &[(Role, &str)] = &[
    (
        Role::Body,
        "__x64_sys_* __ia32_sys_* __ia32_compat_sys_* __x64_compat_sys_* __x32_compat_sys_*",
    ),
    (Role::Dispatch, "do_syscall_64 do_syscall_x64 do_syscall_x32 x64_sys_call x32_sys_call"),
    (Role::Dispatch, DISPATCH_32),
    (Role::Dispatch32, DISPATCH_32),
    (
        Role::Tracer,
        "trace_syscall_* syscall_trace_* syscall_exit_work perf_syscall_* ftrace_syscall_*",
    ),
    (Role::Tracer, "__perf_event_task_sched_* perf_event_task_sched_* *perf_sw_event*"),
    (
        Role::Tracer,
        "__traceiter_* trace_event_raw_event_* perf_trace_* __bpf_trace_* perf_tp_event",
    ),
    (
        Role::Tracer,
        "ftrace_caller* ftrace_regs_caller* ftrace_trampoline ftrace_graph_caller __fentry__",
    ),
    (
        Role::Tracer,
        "return_to_handler bpf_trampoline_* arch_rethook_trampoline *kretprobe_trampoline",
    ),
    (Role::Tracer, "kprobe_insn_page kprobe_optinsn_page optimized_callback uprobe_notify_resume"),
    (Role::Schedule, "__schedule"),
    (Role::Softirq, "handle_softirqs __do_softirq"),
    (Role::Thunk, "*_return_thunk __x86_indirect_* __llvm_retpoline_* __SCT__* srso_*safe_ret"),
    (Role::Thunk, "__x86_retpoline_* __static_call_return __static_call_return0"),
    (Role::Retpoline, "__x86_indirect_* __x86_retpoline_* __llvm_retpoline_*"),
    (Role::Switch, "__switch_to_asm"),
    (Role::StartsTrace, "pt_event_add"),
    (Role::AfterSwitchIn, "finish_task_switch __schedule"),
    (Role::WritesSample, "perf_output_sample"),
    (
        Role::TriggerPath,
        "*write_msr* pt_* perf_* __perf_* trace_* __trace_* ftrace_* bpf_overflow_handler",
    ),
    (
        Role::TriggerPath,
        "*kprobe* *kretprobe* *uprobe* *uretprobe* *rethook* fprobe_* aggr_pre_handler",
    ),
    (
        Role::TriggerPath,
        "hw_breakpoint_* *notifier_call_chain notify_die notify_debug do_int3 *exc_debug*",
    ),
    (
        Role::TriggerPath,
        "*exc_int3 paranoid_exit error_return *restore_regs_and_return_* native_irq_return_*",
    ),
    (Role::TriggerPath, "asm_fred_* fred_* common_interrupt_return native_iret handler_chain"),
    (Role::IrqHandler, "asm_sysvec_* *_entries_start __irqentry_text_start asm_common_interrupt"),
    (
        Role::IrqHandler,
        "asm_spurious_interrupt *exc_nmi *exc_machine_check asm_exc_xen_hypervisor_callback",
    ),
    (Role::IrqHandler, "fred_extint fred_sysvec_* sysvec_* common_interrupt spurious_interrupt"),
    (Role::IrqHandler, "*_interrupt nmi"),
    (Role::ProbeHandler, "*exc_int3 *exc_debug"),
    (Role::FaultHandler, "asm_exc_* exc_* page_fault general_protection"),
];

const DISPATCH_32: &str = "ia32_sys_call *int80_emulation do_int80_syscall_32 *do_fast_syscall_32 \
                           do_SYSENTER_32 do_syscall_32_irqs_on";

/// The roles of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Roles(u32);

impl Roles {
    /// The roles that any of a function's names has.
    pub fn of(names: &[&str]) -> Self {
        type Patterns = Vec<(Role, &'static str, bool, bool)>;
        static PATTERNS: std::sync::LazyLock<Patterns> = std::sync::LazyLock::new(|| {
            let each = |&(role, patterns): &(Role, &'static str)| {
                let parse = move |p: &'static str| {
                    (role, p.trim_matches('*'), p.starts_with('*'), p.ends_with('*'))
                };
                patterns.split_whitespace().map(parse)
            };
            RULES.iter().flat_map(each).collect()
        });
        let mut roles = Self::default();
        for name in names.iter().map(|name| without_suffixes(name)) {
            for &(role, text, any_start, any_end) in PATTERNS.iter() {
                let matches = match (any_start, any_end) {
                    (false, false) => name == text,
                    (false, true) => name.starts_with(text),
                    (true, false) => name.ends_with(text),
                    (true, true) => name.contains(text),
                };
                roles.0 |= u32::from(matches) << role as u32;
            }
        }
        roles
    }

    #[inline]
    pub fn has(self, role: Role) -> bool {
        self.0 >> role as u32 & 1 != 0
    }

    /// User code may be built with thunks, but none of the kernel's other names means anything there.
    pub fn in_user_code(self) -> Self {
        Self(self.0 & (1 << Role::Thunk as u32 | 1 << Role::Retpoline as u32))
    }

    /// The class that the function gives to itself and to all that it calls.
    pub fn class(self) -> Option<Class> {
        self.first([
            (Role::Tracer, Class::Tracer),
            (Role::Schedule, Class::Sched),
            (Role::Softirq, Class::Irq),
        ])
    }

    /// The class of an asynchronous event that reaches the function.
    pub fn handler_class(self) -> Option<Class> {
        use Role::*;
        self.first([
            (IrqHandler, Class::Irq),
            (ProbeHandler, Class::Tracer),
            (FaultHandler, Class::Fault),
        ])
    }

    fn first(self, classes: [(Role, Class); 3]) -> Option<Class> {
        classes.into_iter().find(|&(role, _)| self.has(role)).map(|(_, class)| class)
    }
}

/// Compilers add `.isra.0`, `.part.1`, `.cold`, `.llvm.123` and the like.
pub fn without_suffixes(name: &str) -> &str {
    name.split_once('.').filter(|parts| !parts.0.is_empty()).map_or(name, |parts| parts.0)
}

/// The class that a kernel function's name alone implies, for those who have samples and no trace.
#[doc(hidden)]
pub fn class_by_name(name: &str) -> Option<Class> {
    let roles = Roles::of(&[name]);
    let dispatch = roles.has(Role::Dispatch).then_some(Class::Dispatch);
    roles.class().or(roles.handler_class()).or(dispatch)
}

/// Whether a function is one of the tracer's inner ones. This is for samples that have no callers to tell by.
pub fn is_inside_tracer(name: &str) -> bool {
    const PREFIXES: [&str; 8] = [
        "perf_",
        "__perf_",
        "trace_",
        "tracing_",
        "bpf_prog_",
        "bpf_trace_run",
        "filter_match_",
        "__output_",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_alias_counts_and_suffixes_do_not() {
        assert!(Roles::of(&["finish_task_switch.isra.0"]).has(Role::AfterSwitchIn));
        assert!(Roles::of(&["__do_sys_getpid", "__x64_sys_getpid"]).has(Role::Body));
        assert!(Roles::of(&["srso_alias_return_thunk"]).has(Role::Thunk));
        assert!(!Roles::of(&["preempt_schedule_thunk"]).has(Role::Thunk));
        assert_eq!(Roles::of(&["asm_exc_nmi"]).handler_class(), Some(Class::Irq));
        assert_eq!(Roles::of(&["exc_page_fault"]).handler_class(), Some(Class::Fault));
        assert_eq!(Roles::of(&["fred_entry_from_kernel"]).handler_class(), None);
    }
}
