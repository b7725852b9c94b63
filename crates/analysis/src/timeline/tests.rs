use super::stamp::SECOND;
use super::*;
use ptslice_decoder::format::notes::ClockSample;

/// 2026-03-01T08:30:00Z, which is perf's 5000 s and monotonic's 5100 s.
const EPOCH: u64 = 1_772_353_800 * SECOND;

fn with_placer<T>(clock: Clock, test: impl FnOnce(&RecordedTimes, &Placer) -> T) -> T {
    let samples = [0, 10 * SECOND].map(|later| ClockSample {
        tsc: 2 * (5000 * SECOND + later),
        perf: 5000 * SECOND + later,
        monotonic: 5100 * SECOND + later,
        monotonic_raw: 5200 * SECOND + later,
        boottime: 9000 * SECOND + later,
        realtime: EPOCH + later,
    });
    let recorded = RecordedTimes { samples: &samples, ..RecordedTimes::default() };
    let zone = TimeZone::fixed(jiff::tz::offset(1));
    test(&recorded, &Placer::new(&recorded, clock, zone).unwrap())
}

fn read_marks(clock: Clock, bytes: &[u8]) -> Result<(Vec<Mark>, Vec<String>)> {
    read_encoded(clock, bytes, encoding_rs::UTF_8)
}

fn read_encoded(
    clock: Clock,
    bytes: &[u8],
    encoding: &'static Encoding,
) -> Result<(Vec<Mark>, Vec<String>)> {
    let found = with_placer(clock, |_, placer| marks::parse(bytes, encoding, placer))?;
    Ok((found.marks, found.warnings))
}

#[test]
fn every_spelling_of_a_mark_gives_the_same_instant() {
    let lines = [
        ("5105.25 go", "go"),
        ("5105,25;go", "go"),
        ("5105.250000000,\"say \"\"go\"\", twice\"", "say \"go\", twice"),
        ("\"5105.25\",\"go\"", "go"),
        ("[ 5105.250000] go 5101.5", "go 5101.5"),
        ("5105250000000\tgo", "go"),
        ("5105250000 go", "go"),
        ("5105250 go", "go"),
        ("5105250 ms: go", "go"),
        ("5105.25 send 4k", "send 4k"),
        ("5,105.25 go", "go"),
        ("5.105,25 go", "go"),
        ("5.10525e3 go", "go"),
        ("5105 250000000 go", "go"),
        ("go,5105.25", "go"),
        ("5102 5105.25 go", "5102 go"),
        ("1772353805.25 go", "go"),
        ("1772353805250 go", "go"),
        ("2026-03-01T08:30:05.25Z go", "go"),
        ("2026-03-01 03:30:05,250 -0500 - go", "go"),
        ("2026-03-01 09:30:05.250 go", "go"),
        ("[pid 77] 09:30:05.250000 go", "[pid 77] go"),
        ("Mar  1 9:30:05.25 AM go", "Mar  1 go"),
    ];
    for (line, label) in lines {
        let expected = Mark { perf: 5_005_250_000_000, label: label.into() };
        let (marks, warnings) = read_marks(Clock::Monotonic, line.as_bytes()).expect(line);
        assert_eq!((marks, warnings.len()), (vec![expected], 0), "{line}");
    }
    assert_eq!(read_marks(Clock::Tsc, b"10010500000000 go").unwrap().0[0].perf, 5_005_250_000_000);
}

#[test]
fn encodings_headers_and_stray_lines_do_no_harm() {
    let text =
        "\u{feff}time;event\r\n5002.5;später\r\n\r\n# 5003\r\n5001.5;a\r\nlost 2\r\n12.5;early\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().skip(1).map(|c| c as u8).collect();
    let (utf8, windows) = (encoding_rs::UTF_8, encoding_rs::WINDOWS_1252);
    for (bytes, encoding) in [(text.as_bytes(), utf8), (&utf16, utf8), (&latin1, windows)] {
        let (marks, warnings) = read_encoded(Clock::Perf, bytes, encoding).unwrap();
        assert_eq!(marks.iter().map(|mark| &mark.label[..]).collect::<Vec<_>>(), ["a", "später"]);
        assert!(warnings[0].ends_with("1 line outside the recording, from line 7 on"));
        assert!(warnings[1].ends_with("1 line without a timestamp, from line 6 on"));
    }
}

#[test]
fn a_log_that_is_cut_inside_a_character_keeps_its_other_labels() {
    let log = "5001.5 später\n5002.5 zurück ü".as_bytes();
    let (marks, warnings) = read_marks(Clock::Perf, &log[..log.len() - 1]).unwrap();
    assert_eq!([&marks[0].label, &marks[1].label], ["später", "zurück \u{fffd}"]);
    assert!(warnings[0].contains("--marks-encoding"), "{warnings:?}");
}

#[test]
fn a_header_joins_the_two_parts_of_a_time() {
    for text in [
        "sec,nsec,label\n5009,4286000,c",
        "My log of run 3\n\nTV_SEC;TV_NSEC;Label\n5009;4286000;c",
        "\"time (s)\",\"time (us)\",\"what\"\n\"5009\",\"4286\",\"c\"",
        "label seconds microseconds\nc 5009 4286",
        "5009,004286000,c",
        "label,nsec,sec\nc,\"4,286,000\",5009.0",
        "sec;nsec;label\n5009;4.286E+06;c",
        "time_s,time_us,label\n5009,5009004286,c",
    ] {
        let (marks, warnings) = read_marks(Clock::Perf, text.as_bytes()).expect(text);
        assert_eq!(marks, [Mark { perf: 5_009_004_286_000, label: "c".into() }], "{text}");
        assert_eq!(warnings, [""; 0], "{text}");
    }
}

#[test]
fn two_numbers_that_may_be_one_time_are_refused() {
    for text in [
        "5009 4286566 c",
        "5009 42865660 c",
        "5009,4286566,c",
        "5009;428;c",
        "5009\t4",
        "\"5009\",\"4286566\",\"c\"",
        "1772353805 250000 go",
        "time_s,duration_ms,label\n5009,42,c",
        "5001.5 fine\n5005 834647 a",
    ] {
        let error = read_marks(Clock::Perf, text.as_bytes()).expect_err(text).to_string();
        assert!(error.contains("two parts of one time"), "{text}: {error}");
    }
}

#[test]
fn a_number_after_a_whole_time_is_its_label() {
    for (text, label) in [
        ("5005250000000,42", "42"),
        ("5005250000,42", "42"),
        ("5005250,42,go", "42,go"),
        ("time,id\n5005250,42 go", "42 go"),
        ("5005.25,42", "42"),
        ("5005250 42", "42"),
        ("time;what\n5005,25;42", "42"),
        ("5005,25", ""),
    ] {
        let (marks, _) = read_marks(Clock::Perf, text.as_bytes()).expect(text);
        assert_eq!(marks, [Mark { perf: 5_005_250_000_000, label: label.into() }], "{text}");
    }
}

#[test]
fn an_endless_file_is_refused() {
    let error = marks::read_file("/dev/zero".as_ref()).unwrap_err().to_string();
    assert!(error.contains("over 256 MiB"), "{error}");
}

#[test]
fn a_broken_first_mark_is_not_taken_for_a_header() {
    for text in ["time,event\nn/a,start\n5001.5,a", "NaN,step 0\n5001.5,a"] {
        let (_, warnings) = read_marks(Clock::Perf, text.as_bytes()).unwrap();
        assert!(warnings[0].contains("1 line without a timestamp"), "{text}");
    }
}

#[test]
fn marks_of_another_clock_or_day_are_refused_with_the_cure() {
    let error = |text: &str| read_marks(Clock::Perf, text.as_bytes()).unwrap_err().to_string();
    assert!(error("5105.25 go").ends_with("it would fit with --clock monotonic"));
    assert!(error("08:30:05 go").ends_with("set TZ to the log's time zone"));
    assert!(error("Feb 27 09:30:05 go").starts_with("no mark lies in the recording"));
    assert!(error("only words").starts_with("no line has a timestamp"));
}

#[test]
fn ranges_take_any_unit_open_ends_and_lengths() {
    let range =
        |text: &str| with_placer(Clock::Monotonic, |r, placer| parse_range(text, r, placer));
    let at = |ms: u64| 5000 * SECOND + ms * 1_000_000;
    assert_eq!(range("5101.5..5102").unwrap(), at(1500)..=at(2000));
    assert_eq!(range("5101500000000..+5ms").unwrap(), at(1500)..=at(1505));
    assert_eq!(range("+1s..").unwrap(), at(1000)..=u64::MAX);
    assert_eq!(range("0..999999").unwrap(), 0..=999_899 * SECOND);
    assert_eq!(range("..09:30:05").unwrap(), 0..=at(5000));
    for (bad, why) in [
        ("5102", "A..B"),
        ("5102..5101", "ends before"),
        ("soon..", "not a time"),
        ("9001..9002", "--clock boottime"),
    ] {
        assert!(range(bad).unwrap_err().to_string().contains(why), "{bad}");
    }
}

#[test]
fn no_line_causes_a_panic() {
    let pieces =
        ["5", "99", "2026", "000000000", ".", ",", ":", "-", "+", " ", "e", "µs", "pm", "0x", "\""];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let line: String = (0..12).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok((marks, _)) = read_marks(Clock::Perf, line.as_bytes()) {
            assert!((4999 * SECOND..=5011 * SECOND).contains(&marks[0].perf), "{line}");
        }
    }
}
