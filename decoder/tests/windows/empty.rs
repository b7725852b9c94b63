//! A trace that gives no instruction says why.

use crate::encoder::{Encoder, PSBEND};
use crate::scenario::{Mode, Scenario};
use ptslice_decoder::{Error, Options, RawSetup, Report, Search, Trace};
use ptslice_perf::layout::{Attr, FileHeader, sample};

fn decode_bare(packets: &[u8]) -> Result<Report, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &Encoder::default().psb().raw(PSBEND).raw(packets).bytes).unwrap();
    Trace::open_raw(file.path(), &RawSetup::default())?.decode(&Options::default(), &mut Vec::new())
}

#[test]
fn packets_that_are_no_flow_are_named() {
    for (packets, name) in [(&b"\x02\x12\x2a\0\0\0"[..], "PTWRITE"), (b"\x02\x22\0\0", "power")] {
        let message = decode_bare(packets).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("dump --packets"), "{message}");
    }
}

#[test]
fn a_trace_of_status_alone_gets_a_warning() {
    let warnings = decode_bare(b"").unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("no instruction")), "{warnings:?}");
}

#[test]
fn aux_samples_are_refused_by_name() {
    let directory = Scenario::new(Mode::Paused).save();
    let path = directory.path().join("data");
    let mut data = std::fs::read(&path).unwrap();
    let field = size_of::<FileHeader>() + std::mem::offset_of!(Attr, sample_type);
    for (byte, bits) in data[field..].iter_mut().zip(sample::AUX.to_le_bytes()) {
        *byte |= bits;
    }
    std::fs::write(&path, data).unwrap();
    let trace = Trace::open(&path, &Search::default()).unwrap();
    let message = trace.decode(&Options::default(), &mut Vec::new()).unwrap_err().to_string();
    assert!(message.contains("AUX samples"), "{message}");
}
