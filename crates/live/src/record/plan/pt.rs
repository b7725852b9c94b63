//! The PT event's settings, chosen from ours and what the PMU says that it can do.

use crate::linux::event::{self, Attr};
use crate::linux::pmu::Pmu;
use crate::linux::ring::PAGE;
use crate::linux::target::Tasks;
use crate::record::settings::{TraceSettings, WindowSettings};
use anyhow::{Result, bail, ensure};
use ptslice_perf::layout::aux_action;
use ptslice_system::Unsupported;
use ptslice_system::guest::in_guest;

/// A PSB period of N is 2^(N + 11) bytes.
const PSB_SHIFT: u32 = 11;
const DEFAULT_PSB_PERIOD: u32 = 3;
const DEFAULT_MTC_PERIOD: u32 = 3;
/// The unit writes the time as long as it is resumed, even while it traces nothing. At period 3
/// that is 6 MB a second or more for each CPU, and at this one a 64th of it.
const SPARSE_MTC_PERIOD: u32 = 9;

pub fn usual_mtc_period(tasks: &Tasks, windows: &WindowSettings) -> u32 {
    // Following switches resumes the trace for every task, and only its next call pauses it.
    let stays_resumed = *tasks == Tasks::All && !windows.no_follow || windows.entry;
    // An emulated instruction takes so long that the default would fill the trace with time.
    if stays_resumed || in_guest() { SPARSE_MTC_PERIOD } else { DEFAULT_MTC_PERIOD }
}

pub fn leader(settings: &TraceSettings, pmu: &Pmu, usual_mtc_period: u32) -> Result<Attr> {
    // The driver fills whole pages, and must leave one of them free.
    ensure!(settings.buffer >= 2 * PAGE, "--buffer must be at least 8K");
    ensure!(settings.sample_buffer >= PAGE, "--sample-buffer must be at least 4K");
    let mut attr = pmu.attr();
    pmu.apply(&mut attr, "pt,branch,tsc")?;
    pmu.set(&mut attr, "noretcomp", settings.no_return_compression.into())?;

    let mtc =
        Setting { flag: "--mtc-period", allowed: allowed(pmu, "mtc", "mtc_periods"), shift: None };
    if let Some(period) = mtc.choose(settings.mtc_period, usual_mtc_period)? {
        pmu.apply(&mut attr, &format!("mtc,mtc_period={period}"))?;
    }
    // Decoding starts at a PSB, so even a small buffer must hold several.
    let usual = DEFAULT_PSB_PERIOD.min((settings.buffer / 16).ilog2().saturating_sub(PSB_SHIFT));
    let allowed_periods = allowed(pmu, "psb_cyc", "psb_periods");
    let psb = Setting { flag: "--psb-period", allowed: allowed_periods, shift: Some(PSB_SHIFT) };
    if let Some(period) =
        psb.choose(settings.psb_period.map(|size| size.ilog2() - PSB_SHIFT), usual)?
    {
        pmu.set(&mut attr, "psb_period", period.into())?;
    }
    if settings.cycles.is_some() {
        let allowed = allowed(pmu, "psb_cyc", "cycle_thresholds");
        let threshold =
            Setting { flag: "--cycles", allowed, shift: None }.choose(settings.cycles, 0)?;
        pmu.apply(&mut attr, &format!("cyc,cyc_thresh={}", threshold.unwrap_or(0)))?;
    }

    attr.set_exclude_kernel((!settings.covers_kernel()).into());
    attr.set_exclude_user((!settings.covers_user()).into());
    // Up to Linux 7.3 the driver ignores this, and traces on into a KVM guest.
    attr.set_exclude_guest(1);
    attr.aux_watermark = (settings.buffer / 4).max(PAGE) as u32;
    event::set_aux_action(&mut attr, aux_action::START_PAUSED);
    Ok(attr)
}

/// The values in a capability's bitmap; none if the CPU lacks the whole feature.
fn allowed(pmu: &Pmu, feature: &str, bitmap: &str) -> Vec<u32> {
    let bits = if pmu.cap(feature) == 0 { 0 } else { pmu.cap(bitmap) };
    (0..16).filter(|bit| bits >> bit & 1 != 0).collect()
}

struct Setting {
    flag: &'static str,
    allowed: Vec<u32>,
    /// The user gives it as a size, which is 2^(value + shift) bytes.
    shift: Option<u32>,
}

impl Setting {
    /// What was asked for, or else the allowed value nearest to the usual one.
    fn choose(&self, asked: Option<u32>, usual: u32) -> Result<Option<u32>> {
        let Some(asked) = asked else {
            return Ok(self.allowed.iter().copied().min_by_key(|value| value.abs_diff(usual)));
        };
        if self.allowed.contains(&asked) {
            return Ok(Some(asked));
        }
        let show = |value: &u32| match self.shift {
            Some(shift) => format!("{}K", 1 << (value + shift - 10)),
            None => value.to_string(),
        };
        bail!(Unsupported(match &self.allowed.iter().map(show).collect::<Vec<_>>()[..] {
            [] => format!("this CPU's PT unit has no {}\n  leave the flag out", self.flag),
            values => format!("on this CPU, {} takes only {}", self.flag, values.join(", ")),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::pmu::tests::fake;

    const FORMAT: [(&str, &str); 9] = [
        ("format/pt", "config:0"),
        ("format/cyc", "config:1"),
        ("format/mtc", "config:9"),
        ("format/tsc", "config:10"),
        ("format/noretcomp", "config:11"),
        ("format/branch", "config:13"),
        ("format/mtc_period", "config:14-17"),
        ("format/cyc_thresh", "config:19-22"),
        ("format/psb_period", "config:24-27"),
    ];
    const SKYLAKE: [(&str, &str); 5] = [
        ("caps/mtc", "1"),
        ("caps/mtc_periods", "249"),
        ("caps/psb_cyc", "1"),
        ("caps/psb_periods", "3f"),
        ("caps/cycle_thresholds", "3fff"),
    ];

    fn config(caps: &[(&str, &str)], change: impl FnOnce(&mut TraceSettings)) -> Result<u64> {
        let (pmu, _files) = fake(&[&FORMAT, caps].concat());
        let mut settings = TraceSettings::default();
        change(&mut settings);
        Ok(leader(&settings, &pmu, DEFAULT_MTC_PERIOD)?.config)
    }

    #[test]
    fn the_defaults_are_perfs_on_skylake_and_on_broadwell() {
        assert_eq!(config(&SKYLAKE, |_| ()).unwrap(), 0x300_e601);
        assert_eq!(config(&[], |_| ()).unwrap(), 0x2401);
    }

    #[test]
    fn a_trace_that_stays_resumed_gets_the_time_less_often() {
        let following = WindowSettings::default();
        let not_following = WindowSettings { no_follow: true, ..WindowSettings::default() };
        assert_eq!(usual_mtc_period(&Tasks::All, &following), 9);
        assert_eq!(usual_mtc_period(&Tasks::All, &not_following), 3);
        assert_eq!(usual_mtc_period(&Tasks::Command(1), &following), 3);
    }

    #[test]
    fn timing_flags_are_checked_against_the_capabilities() {
        assert_eq!(config(&SKYLAKE, |settings| settings.cycles = Some(2)).unwrap(), 0x310_e603);
        assert_eq!(config(&SKYLAKE, |settings| settings.buffer = 16 << 10).unwrap(), 0xe601);
        let error = config(&SKYLAKE, |settings| settings.mtc_period = Some(4)).unwrap_err();
        assert!(error.to_string().ends_with("takes only 0, 3, 6, 9"));
        let error = config(&SKYLAKE, |settings| settings.psb_period = Some(1 << 20)).unwrap_err();
        assert!(error.to_string().ends_with("2K, 4K, 8K, 16K, 32K, 64K"));
        assert!(config(&[], |settings| settings.cycles = Some(0)).unwrap_err().is::<Unsupported>());
    }
}
