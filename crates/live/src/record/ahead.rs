//! What the guest's init finds out before its boot is saved, for the recorder that it forks later.

use super::code::kcore::LiveKernel;
use super::code::module;
use super::code::survey::{Landmarks, Survey};
use super::requirements;
use crate::linux::cpuinfo::CpuInfo;
use crate::linux::kallsyms::{Entry, Kallsyms};
use crate::linux::pmu::Pmu;
use crate::linux::read_ahead;
use ptslice_kernel::modules;
use std::sync::{Mutex, OnceLock};

static LANDMARKS: OnceLock<Landmarks> = OnceLock::new();
static SURVEY: Mutex<Option<EarlySurvey>> = Mutex::new(None);

struct EarlySurvey {
    survey: Survey,
    /// The text of /proc/modules at that time.
    modules: String,
}

/// Does the part of a recording's start that is the same in every run. What fails here is left to
/// the recorder, which reports it.
pub fn prepare_ahead() {
    if let Some(text) = read_ahead::start(read_number)
        && requirements::check_all().is_ok()
        && let Ok(found) = Landmarks::find(&Kallsyms::new(text))
        && let Ok(mut survey) = SURVEY.lock()
    {
        LANDMARKS.get_or_init(|| found);
        *survey = survey_now(found.text_end);
        // These keep what they have read.
        CpuInfo::read();
        Pmu::all();
    }
}

fn read_number(address: u64) -> Option<u32> {
    let mut bytes = [0; 4];
    LiveKernel::open().ok()?.read_into(address, &mut bytes).ok()?;
    Some(u32::from_le_bytes(bytes))
}

/// The modules' part of /proc/kallsyms must stay unread, so their symbols come from memory.
fn survey_now(text_end: u64) -> Option<EarlySurvey> {
    let kernel = LiveKernel::open().ok()?;
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let mut lines = String::new();
    for loaded in modules::parse(&modules) {
        lines += &module::as_in_kallsyms(&kernel, &module::find(&kernel, loaded.name)?)?;
    }
    let survey = Survey::take(&kernel, &Kallsyms::new(lines.into_bytes().into()), text_end).ok()?;
    Some(EarlySurvey { survey, modules })
}

/// Present only if the machine has met the requirements.
pub fn landmarks() -> Option<Landmarks> {
    LANDMARKS.get().copied()
}

/// None if there is now other code than the same modules. `modules` is the text of /proc/modules.
pub fn take_survey(modules: &str, kallsyms: &Kallsyms) -> Option<Survey> {
    let early = SURVEY.lock().ok()?.take()?;
    let extents = |text| modules::parse(text).map(|module| module.extent);
    // The symbols of programs, probes and trampolines come last.
    let last =
        Entry::parse(kallsyms.text().trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?)?;
    let holds =
        last.module.is_none_or(module::is_module) && extents(modules).eq(extents(&early.modules));
    holds.then_some(early.survey)
}
