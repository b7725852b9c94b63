#![no_main]

use ptslice_analysis::timeline::TimeSettings;
use ptslice_fuzz::UNAME;
use std::sync::LazyLock;
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

// The input is tried as a file of marks, and as the range of `--time`.
libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("marks"), |input: &[u8]| {
    std::fs::write(FILE.path(), input).unwrap();
    let _ = TimeSettings { marks: Some(FILE.path().into()), ..Default::default() }.resolve(&UNAME);
    let range = String::from_utf8_lossy(input).into_owned();
    let _ = TimeSettings { range: Some(range), ..Default::default() }.resolve(&UNAME);
});
