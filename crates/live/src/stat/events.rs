//! The value of `-e`: events as perf names them.

use crate::linux::event::{self, Attr, abi};
use crate::linux::pmu::Pmu;
use crate::linux::tracefs::Tracefs;
use anyhow::{Context, Result, bail, ensure};
use ptslice_text::suggestion;

/// Each list holds the spellings of one event, and its place is the event's number in the ABI.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &[],
    &["cgroup-switches"],
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

#[derive(Clone, Debug)]
pub struct Counter {
    /// As the user wrote it.
    pub name: String,
    /// The usual spelling, without modifiers.
    pub base: String,
    pub modifiers: String,
    /// One for each type of core that has the event.
    pub variants: Vec<Variant>,
    /// Why there is no variant, if there is none.
    pub why_unsupported: String,
}

#[derive(Clone, Debug)]
pub struct Variant {
    /// `None` for all.
    pub cpus: Option<Vec<u32>>,
    pub attr: Attr,
}

impl Counter {
    pub fn attr_on(&self, cpu: u32) -> Option<&Attr> {
        let fits =
            |variant: &&Variant| variant.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        self.variants.iter().find(fits).map(|variant| &variant.attr)
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        SOFTWARE[..2].iter().any(|names| names[0] == self.base)
    }

    /// Whether it may have to take turns with other events for a hardware counter.
    pub fn is_hardware(&self) -> bool {
        let in_software = [abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT];
        self.variants.iter().any(|variant| !in_software.contains(&variant.attr.type_))
    }
}

/// Parses `a,b:k,pmu/x=1,y=2/,{c,d}:k` for a machine with these PMUs.
pub fn parse_list(list: &str, pmus: &[Pmu]) -> Result<Vec<Counter>> {
    let parse_one = |name: String| parse(&name, pmus).with_context(|| format!("-e {name}"));
    split(list).into_iter().map(parse_one).collect()
}

fn split(list: &str) -> Vec<String> {
    let (mut in_terms, mut in_group) = (false, false);
    let is_separator = |c| {
        in_terms ^= c == '/';
        in_group = c == '{' || in_group && c != '}';
        c == ',' && !in_terms && !in_group
    };
    let expand = |item: &str| match item.strip_prefix('{').and_then(|item| item.split_once('}')) {
        Some((members, suffix)) => split(members).into_iter().map(|name| name + suffix).collect(),
        None => vec![item.to_owned()],
    };
    list.split(is_separator)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .flat_map(expand)
        .collect()
}

fn parse(text: &str, pmus: &[Pmu]) -> Result<Counter> {
    let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
    let mut counter = Counter {
        name: text.to_owned(),
        base: name.to_owned(),
        modifiers: modifiers.to_owned(),
        variants: Vec::new(),
        why_unsupported: String::new(),
    };
    if let Some((pmu, rest)) = text.split_once('/') {
        let (terms, modifiers) = rest.split_once('/').context("the terms must end with a /")?;
        counter.modifiers = modifiers.to_owned();
        match generic(pmu) {
            Some((base, attr)) if terms.is_empty() => {
                (counter.base, counter.variants) = (base, on_cores(attr, pmus))
            }
            _ => with_terms(&mut counter, pmu, terms, pmus)?,
        }
    } else if let Some((base, attr)) = generic(name) {
        (counter.base, counter.variants) = (base, on_cores(attr, pmus));
    } else if pmus.iter().any(|pmu| pmu.alias(name).is_some()) {
        let having: Vec<_> = pmus.iter().filter(|pmu| pmu.alias(name).is_some()).collect();
        add_variants(&mut counter, &having, name)?;
    } else if !modifiers.chars().all(|c| MODIFIERS.contains(c)) {
        let (event, modifiers) = modifiers.split_once(':').unwrap_or((modifiers, ""));
        (counter.base, counter.modifiers) = (format!("{name}:{event}"), modifiers.to_owned());
        let attr = Tracefs::open()?.tracepoint(&counter.base)?.attr();
        counter.variants.push(Variant { cpus: None, attr });
    } else {
        let known = generic_events().map(|event| event.spelling);
        let advice = suggestion(name, known.chain(pmus.iter().flat_map(Pmu::aliases)));
        let other = "; give a vendor's event by its codes, such as cpu/event=0xd1,umask=0x20/";
        bail!("there is no such event{}", if advice.is_empty() { other } else { &advice });
    }
    counter.modifiers.retain(|c| c != ':');
    if let Some(unknown) = counter.modifiers.chars().find(|&c| !MODIFIERS.contains(c)) {
        bail!("`{unknown}` is not a modifier; use u, k, h, G, H, I, p or P");
    }
    counter.variants.iter_mut().for_each(|variant| modify(&mut variant.attr, &counter.modifiers));
    Ok(counter)
}

/// One spelling of an event that the kernel itself defines.
struct Generic {
    spelling: String,
    usual_name: String,
    attr: Attr,
}

fn generic_events() -> impl Iterator<Item = Generic> {
    let listed = |kind, table: &'static [&'static [&'static str]]| {
        table.iter().zip(0..).flat_map(move |(names, config)| {
            names.iter().map(move |&name| Generic {
                spelling: name.into(),
                usual_name: names[0].into(),
                attr: event::attr(kind, config),
            })
        })
    };
    let cached = CACHES.iter().zip(0..).flat_map(|(cache, cache_id)| {
        CACHE_OPERATIONS.as_flattened().iter().zip(0u64..).map(move |(outcome, index)| {
            let config = cache_id | (index / 2) << 8 | (index % 2) << 16;
            let name = format!("{cache}-{outcome}");
            let attr = event::attr(abi::PERF_TYPE_HW_CACHE, config);
            Generic { spelling: name.clone(), usual_name: name, attr }
        })
    });
    listed(abi::PERF_TYPE_HARDWARE, &HARDWARE)
        .chain(listed(abi::PERF_TYPE_SOFTWARE, &SOFTWARE))
        .chain(cached)
}

/// The usual name and the attr of a generic or raw event.
fn generic(name: &str) -> Option<(String, Attr)> {
    let raw = || {
        let code =
            u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?;
        Some((name.to_owned(), event::attr(abi::PERF_TYPE_RAW, code)))
    };
    let found = generic_events().find(|event| event.spelling.eq_ignore_ascii_case(name));
    found.map(|event| (event.usual_name, event.attr)).or_else(raw)
}

/// The PMUs of a hybrid CPU's core types; none on any other CPU.
fn core_types(pmus: &[Pmu]) -> Vec<&Pmu> {
    let types: Vec<_> = pmus.iter().filter(|pmu| pmu.read("cpus").is_some()).collect();
    if types.len() > 1 { types } else { Vec::new() }
}

fn on_cores(attr: Attr, pmus: &[Pmu]) -> Vec<Variant> {
    match core_types(pmus) {
        types if types.is_empty() || attr.type_ == abi::PERF_TYPE_SOFTWARE => {
            vec![Variant { cpus: None, attr }]
        }
        types => types.into_iter().map(|pmu| on_core(attr, pmu)).collect(),
    }
}

fn on_core(mut attr: Attr, pmu: &Pmu) -> Variant {
    match attr.type_ {
        abi::PERF_TYPE_RAW => attr.type_ = pmu.kind,
        _ if pmu.cpus().is_some() => attr.config |= u64::from(pmu.kind) << 32,
        _ => {}
    }
    Variant { cpus: pmu.cpus(), attr }
}

fn with_terms(counter: &mut Counter, name: &str, terms: &str, pmus: &[Pmu]) -> Result<()> {
    let (labels, terms): (Vec<_>, Vec<_>) = terms.split(',').partition(|t| t.starts_with("name="));
    if let Some(label) = labels.last() {
        counter.name = label["name=".len()..].trim_matches('\'').to_owned();
    }
    ensure!(
        generic(name).is_none(),
        "{name} takes no terms; -F and -c set how often it is sampled"
    );
    let mut named: Vec<_> = pmus.iter().filter(|pmu| pmu.name == name).collect();
    if named.is_empty() && name == "cpu" {
        named = core_types(pmus);
    }
    let advice = suggestion(name, pmus.iter().map(|pmu| &pmu.name));
    counter.why_unsupported = format!("this machine has no {name} PMU{advice}");
    add_variants(counter, &named, &terms.join(","))
}

fn add_variants(counter: &mut Counter, pmus: &[&Pmu], terms: &str) -> Result<()> {
    for pmu in pmus {
        if pmu.read("cpumask").is_some() {
            counter.why_unsupported = "it counts a whole core or socket, not one task".into();
            continue;
        }
        let is_core = pmu.name == "cpu" || pmu.cpus().is_some();
        match generic(terms).filter(|(_, attr)| is_core && attr.type_ != abi::PERF_TYPE_SOFTWARE) {
            Some((base, attr)) => {
                // Only counts from the same cores can be set against each other.
                counter.base = format!("{}/{base}", pmu.name).trim_start_matches("cpu/").into();
                counter.variants.push(on_core(attr, pmu));
            }
            None => {
                let mut attr = pmu.attr();
                pmu.apply(&mut attr, terms)?;
                counter.variants.push(Variant { cpus: pmu.cpus(), attr });
            }
        }
    }
    Ok(())
}

const MODIFIERS: &str = "ukhGHIpP:";

fn modify(attr: &mut Attr, modifiers: &str) {
    // Naming one of a set leaves out the rest of that set.
    let left_out =
        |letter, set: &[char]| u64::from(modifiers.contains(set) && !modifiers.contains(letter));
    let (rings, sides) = (['u', 'k', 'h'], ['G', 'H']);
    attr.set_exclude_user(left_out('u', &rings));
    attr.set_exclude_kernel(left_out('k', &rings));
    attr.set_exclude_hv(left_out('h', &rings));
    attr.set_exclude_guest(left_out('G', &sides));
    attr.set_exclude_host(left_out('H', &sides));
    attr.set_exclude_idle(modifiers.contains('I').into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::pmu::tests::fake;

    fn codes(counter: &Counter, cpu: u32) -> Option<(u32, u64)> {
        counter.attr_on(cpu).map(|attr| (attr.type_, attr.config))
    }

    /// The numbers are those that `perf stat -vv` prints for the same names.
    #[test]
    fn names_give_the_numbers_that_perf_gives() {
        let list = "cpu-cycles,ref-cycles,cs,cgroup-switches,LLC-load-misses,dtlb-stores,r1a8";
        let found: Vec<_> =
            parse_list(list, &[]).unwrap().iter().flat_map(|c| codes(c, 0)).collect();
        assert_eq!(found, [(0, 0), (0, 9), (1, 3), (1, 11), (3, 0x10002), (3, 0x103), (4, 0x1a8)]);
    }

    #[test]
    fn groups_hand_their_modifiers_down() {
        let counters = parse_list("{cycles,faults}:k,cs", &[]).unwrap();
        let seen = |c: &Counter| (c.name.clone(), c.variants[0].attr.exclude_user());
        let expected = [("cycles:k".into(), 1), ("faults:k".into(), 1), ("cs".into(), 0)];
        assert_eq!(counters.iter().map(seen).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_hybrid_cpu_counts_on_both_types_of_core() {
        let event = ("format/event", "config:0-7");
        let (big, _big) =
            fake(&[("type", "4"), ("cpus", "0-1"), event, ("events/slots", "event=4")]);
        let (small, _small) = fake(&[("type", "10"), ("cpus", "2-3"), event]);
        let list = "instructions,rc4,cpu/event=0x3c,name=mine/k,slots,faults";
        let counters = parse_list(list, &[big, small]).unwrap();
        let on_both = |index: usize| [1, 2].map(|cpu| codes(&counters[index], cpu));
        assert_eq!(on_both(0), [Some((0, 4 << 32 | 1)), Some((0, 10 << 32 | 1))]);
        assert_eq!(on_both(1), [Some((4, 0xc4)), Some((10, 0xc4))]);
        assert_eq!(on_both(2), [Some((4, 0x3c)), Some((10, 0x3c))]);
        assert_eq!(on_both(3), [Some((4, 4)), None]);
        assert_eq!(on_both(4), [Some((1, 2)); 2]);
        assert_eq!(counters[2].name, "mine");
    }

    #[test]
    fn a_typo_is_an_error_but_a_missing_pmu_is_unsupported() {
        let error = |list| format!("{:#}", parse_list(list, &[]).unwrap_err());
        assert!(error("cache-mises").ends_with("did you mean cache-misses?"));
        assert!(error("cycles:z").contains("`z` is not a modifier"));
        assert!(error("cpu/event=1").contains("must end with a /"));
        assert_eq!(
            parse_list("cpu/event=1/", &[]).unwrap()[0].why_unsupported,
            "this machine has no cpu PMU"
        );
    }
}
