#![no_main]

use ptslice_decoder::pack::{Pack, variants};
use ptslice_fuzz::{UNAME, open, try_all};

// A whole pack rarely gets past its checksum, so its sections are inputs too.
libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("pack"), |input: &[u8]| {
    let mut trace = match input {
        [b'P', ..] => open(input),
        [b'{', b'"', b't', ..] => variants::with_section(&UNAME, "notes", input),
        _ => variants::with_section(&UNAME, "index", input),
    };
    if let Ok(trace) = &mut trace {
        let _ = Pack::of(trace, 1, &mut Vec::new());
    }
    try_all(trace, input);
});
