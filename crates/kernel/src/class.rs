//! The classes of instructions.

/// Why an instruction ran. Each instruction of a window has exactly one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Class {
    /// The call's own work, thunks included.
    Own,
    /// Page faults and other exceptions.
    Fault,
    /// Under `__schedule`.
    Sched,
    /// Interrupts, NMIs and softirqs.
    Irq,
    /// `do_syscall_64` and its helpers around the body.
    Dispatch,
    /// perf, tracepoints, probes, ftrace, the BPF programs on them, and the PT driver.
    Tracer,
    /// From SYSCALL to the dispatcher and from there to SYSRET, with seccomp, audit and the work on
    /// the way out. Only the windows of `ptslice record --entry` reach that far.
    Entry,
}

impl Class {
    #[doc(hidden)]
    pub const COUNT: usize = 7;

    /// Every class, in the order of reports.
    pub const ALL: &[Self] = &[
        Self::Own,
        Self::Fault,
        Self::Sched,
        Self::Irq,
        Self::Dispatch,
        Self::Tracer,
        Self::Entry,
    ];

    /// Its name in reports and flags.
    pub fn name(self) -> &'static str {
        ["own", "fault", "sched", "irq", "dispatch", "tracer", "entry"][self as usize]
    }
}

/// A set of classes. The default is own and fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes(u8);

impl Default for Classes {
    fn default() -> Self {
        Self(0).with(Class::Own).with(Class::Fault)
    }
}

impl Classes {
    /// This set and one more class.
    #[must_use]
    pub fn with(self, class: Class) -> Self {
        Self(self.0 | 1 << class as u8)
    }

    /// Whether the class is in the set.
    #[inline]
    pub fn contains(self, class: Class) -> bool {
        self.0 >> class as u8 & 1 != 0
    }

    /// The classes, in the order of reports.
    pub fn iter(self) -> impl Iterator<Item = Class> {
        Class::ALL.iter().copied().filter(move |&class| self.contains(class))
    }
}
