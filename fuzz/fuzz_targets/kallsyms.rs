#![no_main]

use ptslice_decoder::View;
use ptslice_decoder::pack::variants;

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("kallsyms"), |input: &[u8]| {
    let Ok(trace) = variants::with_kallsyms(input) else { return };
    let text = String::from_utf8_lossy(input);
    let listed = text.split_whitespace().filter_map(|word| u64::from_str_radix(word, 16).ok());
    for address in listed.take(50).chain([0]) {
        for near in [address.wrapping_sub(1), address, address.wrapping_add(1)] {
            let _ = (trace.symbol(View::default(), near), trace.locate(View::default(), near));
        }
    }
});
