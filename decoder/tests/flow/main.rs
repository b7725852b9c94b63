//! Streams that are made here, with a known path, against the decoder.

mod encoder;
mod fred;
mod program;
mod random;
mod silicon;

use ptslice_decoder::{Cause, Options, RawSetup, Trace, dump};
use tempfile::NamedTempFile;

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// A bare stream, with its code at `base`.
fn open(packets: &[u8], code: &[u8], base: u64, mut setup: RawSetup) -> Trace {
    let (packets, code) = (file_of(packets), file_of(code));
    setup.images.push((code.path().into(), base));
    Trace::open_raw(packets.path(), &setup).unwrap()
}

fn addresses_and_gaps(trace: &Trace, options: &Options) -> (Vec<u64>, Vec<Cause>) {
    let mut text = Vec::new();
    let report = dump::instructions(trace, options, &mut text).unwrap().unwrap();
    let lines = str::from_utf8(&text).unwrap().lines();
    let addresses = lines.map(|line| u64::from_str_radix(line, 16).unwrap()).collect();
    (addresses, report.gaps.iter().map(|gap| gap.cause).collect())
}
