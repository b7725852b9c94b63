//! Every truncation and seeded corruption of a fixture ends in a report or a clear error.

use super::open;
use super::support::{exercise, fixture};
use ptslice_decoder::pack::{attachment, variants};
use ptslice_decoder::{Cause, Error, Search, Trace};

fn assert_clear(error: &Error) {
    let message = error.to_string();
    assert!(message.contains("; ") && !message.contains('\n'), "no cause and cure: {message}");
}

/// Changes up to four bytes or words, often to the values at which arithmetic goes wrong.
fn corrupt(bytes: &[u8], seed: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), bytes.to_vec());
    for _ in 0..random.usize(1..=4) {
        let at = random.usize(..bytes.len() - 8);
        let word = [0, u64::MAX, 1 << 63, u32::MAX.into(), random.u64(..)][random.usize(..5)];
        match random.u8(..3) {
            0 => bytes[at] ^= 1 << random.u8(..8),
            1 => bytes[at] = random.u8(..),
            _ => bytes[at & !7..][..8].copy_from_slice(&word.to_le_bytes()),
        }
    }
    bytes
}

#[test]
fn every_truncation_and_corruption_of_a_pack_is_refused() {
    let pack = std::fs::read(fixture("uname")).unwrap();
    let cut = (0..pack.len()).map(|length| pack[..length].to_vec());
    let changed = (0..2000).map(|seed| corrupt(&pack, seed)).filter(|changed| *changed != pack);
    let in_header = (0..32 * 8).map(|bit| {
        let mut changed = pack.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        changed
    });
    for bytes in cut.chain(changed).chain(in_header) {
        assert_clear(&Trace::read(&bytes[..], &Search::default()).err().expect("it is noticed"));
    }
}

#[test]
fn every_truncation_of_perf_data_is_told_and_no_complete_window_is_wrong() {
    let base = open("uname");
    let (data, whole) = (attachment(&base, "data").unwrap(), exercise::decode(&base, 5).unwrap().1);
    let mut with_window = 0;
    for length in 0..data.len() {
        let trace = variants::with_section(&base, "data", &data[..length]);
        let (report, windows) = match trace.and_then(|trace| exercise::decode(&trace, 5)) {
            Ok(decoded) => decoded,
            Err(error) => {
                assert_clear(&error);
                continue;
            }
        };
        assert!(report.gaps.iter().any(|gap| gap.cause == Cause::Truncated), "{length} bytes");
        for window in windows.iter().filter(|window| window.is_complete()) {
            let own = |window: &ptslice_decoder::Window| {
                window.instructions.of(ptslice_decoder::Class::Own)
            };
            assert_eq!(
                (own(window), window.path),
                (own(&whole[0]), whole[0].path),
                "{length} bytes"
            );
            with_window += 1;
        }
    }
    assert!(with_window > 0);
}

/// `exercise` has the assertions that hold for every report.
fn survives(name: &str, part: &str, rounds: u64) {
    let base = open(name);
    let original = attachment(&base, part).map_or_else(|| variants::packets(&base), Vec::from);
    let mut noticed = 0;
    for seed in 0..rounds {
        println!("{part} of {name} with seed {seed}");
        let bytes = corrupt(&original, seed);
        let trace = match part {
            "packets" => variants::with_packets(&base, &bytes),
            _ => variants::with_section(&base, part, &bytes),
        };
        let result =
            trace.inspect(exercise::dump).and_then(|t| exercise::decode(&t, seed as usize));
        noticed +=
            u64::from(result.inspect_err(assert_clear).map_or(true, |r| r.0.totals.gaps > 0));
    }
    assert!(noticed > 0, "no damage to {part} had any effect");
}

#[test]
fn corrupt_perf_data_ends_in_a_report_or_a_clear_error() {
    survives("uname", "data", 4000);
    survives("migrate", "data", 40);
}

#[test]
fn corrupt_packets_end_in_a_report() {
    survives("uname", "packets", 2000);
    survives("openat", "packets", 300);
}

#[test]
fn a_corrupt_index_or_code_ends_in_a_report_or_a_clear_error() {
    survives("uname", "index", 500);
    survives("uname", "code", 500);
}
