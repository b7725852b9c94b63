#![no_main]

use ptslice_decoder::pack::variants;
use ptslice_fuzz::{UNAME, try_all};

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("tracing_data"), |input: &[u8]| {
    try_all(variants::with_tracing_data(&UNAME, input), &[]);
});
