#![no_main]

use ptslice_decoder::{dump, pack::variants};
use ptslice_fuzz::{UNAME, try_all};

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("perf_data"), |input: &[u8]| {
    let trace = variants::with_section(&UNAME, "data", input);
    let _ = trace.as_ref().map(|trace| dump::records(trace, &mut std::io::sink()));
    try_all(trace, input);
});
