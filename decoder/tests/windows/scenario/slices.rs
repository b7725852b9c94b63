//! Cutting a trace into slices may change only the order of the results.

use ptslice_decoder::{Options, Profile, Report, Sifted, Trace, Window};
use std::collections::BTreeMap;

/// Returns whether any count of slices changed the order, which shows that the trace was cut.
pub fn assert_same_in_slices(trace: &Trace, options: &Options, counts: &[usize]) -> bool {
    let mut whole = Vec::new();
    let report = trace.decode(options, &mut whole).unwrap();
    whole.sort_by_key(|window| window.id);
    let mut was_cut = false;
    for &count in counts {
        let (mut windows, sliced) = decode(trace, options, count, 1);
        let (with_threads, other) = decode(trace, options, count, 3);
        assert!(with_threads == windows && other.profile == sliced.profile, "{count} slices");
        assert!(other.gaps == sliced.gaps && other.shapes == sliced.shapes, "{count} slices");

        windows.sort_by_key(|window| window.id);
        whole.iter().zip(&windows).for_each(|(one, two)| assert_eq!(one, two, "{count} slices"));
        assert_eq!((windows.len(), sliced.totals), (whole.len(), report.totals), "{count} slices");
        let gaps = |report: &Report| {
            let mut gaps = report.gaps.clone();
            gaps.sort_by_key(|gap| (gap.cpu, gap.offset, gap.cause));
            gaps
        };
        assert_eq!((gaps(&sliced), &sliced.warnings), (gaps(&report), &report.warnings));
        assert!(sliced.shapes.keys().eq(report.shapes.keys()), "{count} slices");
        assert!(by_callers(&sliced.profile) == by_callers(&report.profile), "{count} slices");
        was_cut |= sliced.profile != report.profile;
    }
    was_cut
}

fn decode(
    trace: &Trace,
    options: &Options,
    slices: usize,
    threads: usize,
) -> (Vec<Window>, Report) {
    let (mut options, mut windows) = (options.clone(), Vec::new());
    (options.slices, options.threads) = (Some(slices), threads);
    let keep_all = |window: &Window| Sifted { is_counted: window.is_complete(), is_kept: true };
    let (report, _) = trace.decode_without_steps(&options, || keep_all, &mut windows).unwrap();
    (windows, report)
}

/// The instructions and calls of each chain of functions.
fn by_callers(profile: &Profile) -> BTreeMap<String, [u64; 2]> {
    let (mut chains, mut sums) = (Vec::<String>::new(), BTreeMap::<_, [u64; 2]>::new());
    for context in &profile.contexts {
        let callers = context.parent.map_or("", |parent| &chains[parent]);
        let chain = format!("{callers};{} {:?}", context.function.name, context.class);
        let [instructions, calls] = sums.entry(chain.clone()).or_default();
        (*instructions, *calls) =
            (*instructions + context.self_instructions, *calls + context.calls);
        chains.push(chain);
    }
    sums
}
