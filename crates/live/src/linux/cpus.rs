//! CPU lists as the kernel writes them: `0-3,8`.

use anyhow::{Context, Result, ensure};

/// Far above the kernel's largest NR_CPUS, so that a typo can't ask for billions.
const LIMIT: u32 = 1 << 16;

/// The CPUs in a list, sorted and each once.
pub fn parse(list: &str) -> Result<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let (first, last) = bounds
            .filter(|&(first, last)| first <= last && last < LIMIT)
            .with_context(|| format!("`{range}` is not a CPU or a range such as 0-3"))?;
        cpus.extend(first..=last);
    }
    ensure!(!cpus.is_empty(), "the list of CPUs is empty");
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

pub fn online() -> Result<Vec<u32>> {
    listed_in("/sys/devices/system/cpu/online")
}

/// One more than the highest number of a CPU that could come online.
pub fn possible_count() -> Result<u32> {
    Ok(listed_in("/sys/devices/system/cpu/possible")?.last().map_or(1, |last| last + 1))
}

fn listed_in(path: &str) -> Result<Vec<u32>> {
    let list = std::fs::read_to_string(path)
        .with_context(|| format!("can't read {path}; is sysfs mounted?"))?;
    parse(&list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_expanded_sorted_and_checked() {
        assert_eq!(parse("8,0-2, 1\n").unwrap(), [0, 1, 2, 8]);
        for bad in ["", "3-1", "a", "0-4000000000", "-1"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
