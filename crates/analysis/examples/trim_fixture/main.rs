//! Cuts a pack's kallsyms and BTF down to what its windows touch, so that it is small enough for
//! fixtures/. Usage: trim_fixture PACK

mod btf;

use anyhow::{Context, Result};
use ptslice_analysis::Recording;
use ptslice_analysis::values::{self, Event, Values};
use ptslice_decoder::Verdict;
use ptslice_kernel::kallsyms::Entry;
use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::PathBuf;

/// Readers look these up by name.
const LANDMARKS: [&str; 5] = ["_text", "_stext", "_etext", "__per_cpu_start", "__per_cpu_offset"];

fn main() -> Result<()> {
    let path = PathBuf::from(std::env::args_os().nth(1).context("name a pack")?);
    let mut recording = Recording::open(&path)?;
    let mut pack = recording.pack()?;
    let touched = addresses_touched(&recording)?;
    let text = str::from_utf8(values::kallsyms(&recording.trace))?;
    let mut entries: Vec<_> =
        text.lines().filter_map(|line| Entry::parse(line.as_bytes())).collect();
    entries.sort_by_key(|entry| entry.address);

    // The symbol after each one tells where that ends.
    let (mut starts, mut ends) = (HashSet::new(), HashSet::new());
    for pair in entries.windows(2) {
        if touched.range(pair[0].address..pair[1].address).next().is_some() {
            starts.insert(pair[0].address);
            ends.insert(pair[1].address);
        }
    }
    let used = entries.iter().filter(|entry| starts.contains(&entry.address));
    let names: HashSet<&str> = used.map(|entry| entry.name).chain(LANDMARKS).collect();
    let is_kept = |line: &&str| {
        Entry::parse(line.trim_end().as_bytes())
            .is_some_and(|entry| names.contains(entry.name) || ends.contains(&entry.address))
    };
    let kept: String = text.split_inclusive('\n').filter(is_kept).collect();
    pack.attach("kallsyms", kept.into())?;

    let types = values::btf(&recording.trace, None)?.context("it has no BTF")?;
    let names = names.iter().filter_map(|name| name.split('.').next()).collect();
    pack.attach("btf/vmlinux", btf::trim(&types, &names))?;
    pack.write(&mut File::create(path)?)?;
    Ok(())
}

/// Code, data, per-CPU variables by their offset, and whatever a register pointed to.
fn addresses_touched(recording: &Recording) -> Result<BTreeSet<u64>> {
    let values = Values::of(&recording.trace)?.context("it has no values")?;
    let ids: Vec<_> = (1..=recording.scan(|_| Verdict::Skip)?.totals.windows).collect();
    let mut touched = BTreeSet::new();
    recording.replay(&ids, |window, steps| {
        let mut replay = values.replay(&window, &steps);
        while let Some(event) = replay.advance()? {
            if let (Event::Instruction, executed) = (event, replay.current()) {
                touched.insert(executed.instruction.ip());
                touched.extend(executed.after.general);
                for access in &executed.accesses {
                    touched.insert(access.address.wrapping_sub(executed.after.gs_base));
                    touched.extend([access.address, access.value]);
                }
            }
        }
        Ok(())
    })?;
    Ok(touched)
}
