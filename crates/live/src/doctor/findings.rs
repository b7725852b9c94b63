//! What this machine has of the things that `record` and `stat` need.

use crate::linux::cpuinfo::CpuInfo;
use crate::linux::event::{self, Event, Scope, abi};
use crate::linux::rights;
use crate::record::requirements;
use anyhow::Result;
use ptslice_system::procfs::kernel_release;

pub struct Finding {
    pub title: &'static str,
    pub status: Status,
    /// What was found, or the cause and the cure of what wasn't.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Neither good nor bad.
    Fact,
    Passed,
    /// It limits ptslice without stopping it.
    Limited,
    Failed,
}

impl Finding {
    pub fn fact(title: &'static str, text: impl Into<String>) -> Self {
        Self { title, status: Status::Fact, text: text.into() }
    }

    pub fn required(title: &'static str, result: Result<String>) -> Self {
        Self::of(title, result, Status::Failed)
    }

    pub fn optional(title: &'static str, result: Result<String>) -> Self {
        Self::of(title, result, Status::Limited)
    }

    fn of(title: &'static str, result: Result<String>, otherwise: Status) -> Self {
        match result {
            Ok(text) => Self { title, status: Status::Passed, text },
            Err(error) => Self { title, status: otherwise, text: format!("{error:#}") },
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

pub fn about_machine() -> Vec<Finding> {
    let cpu = CpuInfo::read();
    vec![
        Finding::fact("CPU", format!("{} ({})", cpu.get("model name"), cpu.id())),
        Finding::fact("microcode", cpu.get("microcode")),
        Finding::fact("kernel", kernel_release()),
    ]
}

pub fn for_record() -> Vec<Finding> {
    let required = requirements::ALL.iter().map(|one| Finding::required(one.title, (one.check)()));
    let optional = [
        Finding::optional("buffers", requirements::locked_memory()),
        Finding::optional("time stamps", requirements::trusted_tsc()),
    ];
    required.chain(optional).collect()
}

pub fn for_stat() -> Vec<Finding> {
    let software = opens(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS);
    let hardware = opens(abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS);
    vec![
        Finding::optional("software events", software),
        Finding::optional("hardware events", hardware),
    ]
}

fn opens(kind: u32, config: u32) -> Result<String> {
    let (attr, scope) = (event::attr(kind, config.into()), Scope::THIS_THREAD);
    match Event::open(&attr, scope, None) {
        Ok(_) => Ok("available".into()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP)) => {
            anyhow::bail!("the kernel found no counters, as in most virtual machines")
        }
        Err(error) => Err(rights::explain_open(error, "a counter", &attr, scope)),
    }
}
