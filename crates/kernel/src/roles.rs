//! What the kernel's function names mean for windows. The table lists the names of old and new
//! kernels alike.

use crate::Class;
use crate::pattern::Patterns;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Where a system call's own work starts.
    Body,
    /// Where the CPU may arrive from a system call's instruction.
    SyscallEntry,
    /// Filters, audits or stops a call. Some kernels call these from the tracer's functions.
    EntryWork,
    Dispatch,
    /// Dispatches the calls of 32-bit tasks.
    Dispatch32,
    /// The dispatcher's switch over the calls' numbers.
    SyscallSwitch,
    Tracer,
    /// A BPF trampoline. For an fexit program it calls the function that it hooks.
    Trampoline,
    /// Starts an oops or a panic, from which the thread never comes back.
    Crash,
    Schedule,
    Softirq,
    /// Stands for a return or a jump, and belongs to whoever uses it.
    Thunk,
    /// A thunk whose call and return together make an indirect jump.
    Retpoline,
    /// A thunk that lies before one function and falls into it: a CFI check, or call depth accounting.
    Preamble,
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

/// Each has a list of [`Patterns`].
const RULES: &[(Role, &str)] = &[
    (
        Role::Body,
        "__x64_sys_* __ia32_sys_* __ia32_compat_sys_* __x64_compat_sys_* __x32_compat_sys_*",
    ),
    (Role::SyscallEntry, "entry_SYSCALL_64 entry_SYSCALL_compat entry_SYSENTER_compat"),
    (Role::SyscallEntry, "entry_INT80_compat asm_int80_emulation asm_fred_entrypoint_user"),
    (Role::EntryWork, "__secure_computing __seccomp_* __audit_syscall_* syscall_enter_audit"),
    (Role::EntryWork, "syscall_user_dispatch ptrace_notify ptrace_report_syscall*"),
    (Role::Dispatch, "do_syscall_64 do_syscall_x64 do_syscall_x32 x64_sys_call x32_sys_call"),
    (Role::Dispatch, DISPATCH_32),
    (Role::Dispatch32, DISPATCH_32),
    (Role::SyscallSwitch, "x64_sys_call x32_sys_call ia32_sys_call"),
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
        "return_to_handler bpf_trampoline_# arch_rethook_trampoline *kretprobe_trampoline",
    ),
    (Role::Tracer, "kprobe_insn_page kprobe_optinsn_page optimized_callback uprobe_notify_resume"),
    (Role::Tracer, SIDE_BAND),
    (Role::Trampoline, "bpf_trampoline_#"),
    (Role::Crash, "oops_begin oops_enter panic vpanic"),
    (Role::Schedule, "__schedule"),
    (Role::Softirq, "handle_softirqs __do_softirq"),
    (Role::Thunk, "*_return_thunk __x86_indirect_* __llvm_retpoline_* __SCT__* srso_*safe_ret"),
    (Role::Thunk, "__x86_retpoline_* __static_call_return __static_call_return0 __bhi_args*"),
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
    (Role::IrqHandler, "asm_sysvec_* irq_entries_start __irqentry_text_start asm_common_interrupt"),
    (
        Role::IrqHandler,
        "asm_spurious_interrupt *exc_nmi *exc_machine_check asm_exc_xen_hypervisor_callback",
    ),
    (Role::IrqHandler, "fred_extint fred_sysvec_* sysvec_* common_interrupt spurious_interrupt"),
    (Role::IrqHandler, "spurious_entries_start"),
    (Role::IrqHandler, OLD_IRQ_ENTRIES),
    (Role::ProbeHandler, "*exc_int3 *exc_debug"),
    (Role::FaultHandler, "asm_exc_* exc_* page_fault general_protection"),
];

const DISPATCH_32: &str = "ia32_sys_call *int80_emulation do_int80_syscall_32 *do_fast_syscall_32 \
                           do_SYSENTER_32 do_syscall_32_irqs_on";

/// The hooks by which the rest of the kernel lets perf and uprobes keep their books. Their cost
/// depends on which events are open, and not on the call. The functions behind a perf descriptor
/// are not among them: those are the own work of whoever uses one.
const SIDE_BAND: &str = "perf_event_mmap perf_event_comm perf_event_exec perf_event_enable_on_exec \
    perf_event_addr_filters_exec perf_event_fork perf_event_init_task perf_event_init_context \
    inherit_task_group perf_event_free_task perf_event_exit_task perf_event_exit_task_context \
    perf_event_delayed_put perf_event_namespaces perf_event_cgroup perf_cgroup_css_online \
    perf_cgroup_attach perf_cgroup_switch perf_event_ksymbol perf_event_bpf_event \
    perf_event_text_poke perf_event_task perf_event_switch perf_iterate_sb perf_pending_task \
    perf_event_exit_cpu perf_load_guest_context perf_put_guest_context intel_pt_handle_vmx \
    uprobe_mmap uprobe_munmap uprobe_copy_process";

/// Named like a tracepoint's probes, but they open, schedule and close a perf event.
const NOT_PROBES: &str = "perf_trace_init perf_trace_destroy perf_trace_add perf_trace_del \
    perf_trace_event_init perf_trace_event_perm perf_trace_event_reg perf_trace_event_unreg \
    perf_trace_event_open perf_trace_event_close";

/// Before Linux 5.8. Many ordinary functions end in `_interrupt` too.
const OLD_IRQ_ENTRIES: &str = "nmi apic_timer_interrupt reschedule_interrupt \
    call_function_interrupt call_function_single_interrupt irq_work_interrupt thermal_interrupt \
    threshold_interrupt deferred_error_interrupt error_interrupt reboot_interrupt \
    irq_move_cleanup_interrupt x86_platform_ipi kvm_posted_intr_ipi";

static PATTERNS: LazyLock<Patterns<Role>> = LazyLock::new(|| Patterns::new(RULES));

/// Whether a symbol is the padding before a function, which repeats that function's name.
pub fn is_preamble(name: &str) -> bool {
    name.starts_with("__cfi_") || name.starts_with("__pfx_")
}

/// The roles of one function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Roles(u32);

impl Roles {
    /// The roles that any of a function's names has.
    pub fn of(names: &[&str]) -> Self {
        let mut roles = Self::default();
        if !names.is_empty() && names.iter().all(|name| is_preamble(name)) {
            return roles.with(Role::Thunk).with(Role::Preamble);
        }
        for name in names.iter().filter(|name| !is_preamble(name)) {
            let name = without_suffixes(name);
            for role in PATTERNS.meanings(name) {
                if role != Role::Tracer || !NOT_PROBES.split_whitespace().any(|other| other == name)
                {
                    roles = roles.with(role);
                }
            }
        }
        roles
    }

    #[must_use]
    pub fn with(self, role: Role) -> Self {
        Self(self.0 | 1 << role as u32)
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

    #[test]
    fn a_name_that_only_resembles_a_rule_implies_no_class() {
        let ordinary = "queue_interrupt fuse_dev_queue_interrupt phy_request_interrupt note_interrupt \
            get_next_timer_interrupt bpf_trampoline_update perf_trace_init __cfi___perf_sw_event";
        for name in ordinary.split_whitespace() {
            assert_eq!(class_by_name(name), None, "{name}");
        }
        for name in ["asm_sysvec_apic_timer_interrupt", "common_interrupt", "apic_timer_interrupt"]
        {
            assert_eq!(class_by_name(name), Some(Class::Irq), "{name}");
        }
        assert_eq!(class_by_name("bpf_trampoline_6442472345"), Some(Class::Tracer));
    }
}
