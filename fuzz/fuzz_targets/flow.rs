#![no_main]

use ptslice_decoder::pack::variants;
use ptslice_decoder::{Cut, Options, dump};
use ptslice_fuzz::{CODE_ADDRESS, exercise};

// The first byte is the length of the code, and the packets follow that.
libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("flow"), |input: &[u8]| {
    let Some((&length, rest)) = input.split_first() else { return };
    let Some((code, packets)) = rest.split_at_checked(length.into()) else { return };
    let trace = variants::raw(packets, code, CODE_ADDRESS);
    let list = |caches| {
        let (mut options, mut text) = (Options::default(), Vec::new());
        (options.cut, options.threads, options.caches) = (Cut::Threads, 1, caches);
        let _ = dump::instructions(&trace, &options, &mut text);
        text
    };
    assert!(list(true) == list(false), "the caches change the result");
    let _ = exercise::decode(&trace, 5 * input.len() + 1);
});
