#![no_main]

use ptslice_decoder::pack::variants;
use ptslice_fuzz::{UNAME, exercise};

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("packets"), |input: &[u8]| {
    let trace = variants::with_packets(&UNAME, input).unwrap();
    exercise::dump(&trace);
    let _ = exercise::decode(&trace, input.len());
});
