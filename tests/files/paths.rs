//! Paths that lead to no recording.

use super::support::{fixture, ptslice, shared};
use super::{assert_refused, decode};
use std::fs;

#[test]
fn what_is_no_recording_gets_its_cause_in_one_line() {
    let place = tempfile::tempdir().unwrap();
    let pack = fs::read(fixture("uname")).unwrap();
    let file = place.path().join("file");
    assert_refused(&mut decode(&file), "No such file");
    assert_refused(&mut decode(place.path()), "no `data` file");
    assert_refused(ptslice().arg("decode").current_dir(&place), "no ptslice.data or perf.data");
    assert_refused(&mut decode("/dev/zero".as_ref()), "before it wrote a header");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"PERF", "cut short"),
        (b"PERFILE2h\0\0\0\0\0\0\0", "cut short"),
        (&[0; 4096], "killed before it wrote a header"),
        (b"\x7fELF\x02\x01\x01\0\0", "no perf.data file or pack"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "unpack it"),
        (&pack[..5], "cut short"),
        (&pack[..5000], "cut short"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_refused(&mut decode(&file), cause);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn recordings_without_pt_are_refused() {
    let directory = shared("public/no-pt");
    let files =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path().join("perf.data"));
    let files = Vec::from_iter(files.filter(|path| path.exists()));
    assert!(!files.is_empty());
    files.iter().for_each(|file| assert_refused(&mut decode(file), "no Intel PT trace"));
}
