//! `--marks`: a program's own log, of which each line has a timestamp somewhere.

use super::columns::{Header, Pair, has_separator};
use super::line::{LineReader, Reading};
use super::placing::Placer;
use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_MIB: u64 = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// On perf's clock, like every time before it is shown.
    pub perf: u64,
    /// The user's own text, which may hold control characters.
    pub label: String,
}

#[derive(Debug)]
pub struct Marks {
    /// Those that lie in the recording, in order of time.
    pub marks: Vec<Mark>,
    /// One for each kind of line that was left out or damaged.
    pub warnings: Vec<String>,
}

/// Lines of one kind.
#[derive(Default)]
struct LeftOut {
    count: usize,
    first: usize,
}

impl LeftOut {
    fn add(&mut self, line: usize) {
        if self.count == 0 {
            self.first = line;
        }
        self.count += 1;
    }

    fn warning(&self, why: &str) -> Option<String> {
        let Self { count, first } = self;
        match count {
            0 => None,
            1 => Some(format!("left out 1 line {why}, from line {first} on")),
            _ => Some(format!("left out {count} lines {why}, from line {first} on")),
        }
    }
}

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("can't read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_MIB << 20,
        "{} has over {MAX_MIB} MiB of marks; cut out the part of the log that belongs to the recording",
        path.display()
    );
    Ok(bytes)
}

/// A byte order mark overrides `encoding`.
pub fn parse(bytes: &[u8], encoding: &'static Encoding, placer: &Placer) -> Result<Marks> {
    let (text, encoding, is_damaged) = encoding.decode(bytes);
    let mut found = parse_text(&text, placer)?;
    if is_damaged {
        found.warnings.push(format!(
            "some bytes are not {} and show as \u{fffd}; --marks-encoding names another encoding",
            encoding.name()
        ));
    }
    Ok(found)
}

fn parse_text(text: &str, placer: &Placer) -> Result<Marks> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    let has_content =
        |&(line, _): &(&str, usize)| !line.starts_with('#') && line.contains(char::is_alphanumeric);
    let mut lines = lines.filter(has_content);
    let mut reader = LineReader { placer, header: None };
    let is_header = |line: &str| !line.contains(char::is_numeric);
    let is_title =
        |line: &str| !has_separator(line) && matches!(reader.read(line), Reading::NoStamp);
    let heading_lines = match lines.clone().take(2).map(|(line, _)| line).collect::<Vec<_>>()[..] {
        [title, header] if is_title(title) && is_header(header) => 2,
        [header, ..] if is_header(header) => 1,
        _ => 0,
    };
    reader.header = lines.by_ref().take(heading_lines).last().map(|(line, _)| Header::new(line));

    let (mut marks, mut first_miss) = (Vec::new(), None);
    let (mut outside, mut unstamped) = (LeftOut::default(), LeftOut::default());
    for (line, number) in lines {
        let line = match &reader.header {
            Some(header) if header.splits_time() => {
                header.join_time(line).unwrap_or_default().into()
            }
            _ => Cow::Borrowed(line),
        };
        match reader.read(&line) {
            Reading::Mark { perf, label } => marks.push(Mark { perf, label }),
            Reading::Outside(stamp) => {
                outside.add(number);
                first_miss.get_or_insert_with(|| stamp.to_owned());
            }
            Reading::NoStamp => unstamped.add(number),
            Reading::Ambiguous(Pair { first, second, .. }) => bail!(
                "line {number} has the numbers {first} and {second}, which may or may not be the two parts of one \
                 time; name the columns in a header such as `sec,nsec,label`, or write each time as one number \
                 with a point or a unit, such as {first}.{second:0>9} or {first}s"
            ),
        }
    }
    if marks.is_empty() {
        let stamp = first_miss.context(if text.contains('\0') {
            "no line has a timestamp; if the file is UTF-16, add --marks-encoding utf-16le"
        } else {
            "no line has a timestamp; write lines such as `5123.250041 request read`"
        })?;
        let (number, explanation) = (outside.first, placer.explain_miss(&stamp));
        bail!("no mark lies in the recording: line {number} says {stamp}, but {explanation}");
    }
    marks.sort_by_key(|mark| mark.perf);
    let warnings =
        [outside.warning("outside the recording"), unstamped.warning("without a timestamp")];
    Ok(Marks { marks, warnings: warnings.into_iter().flatten().collect() })
}
