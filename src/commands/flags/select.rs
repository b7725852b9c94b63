//! The flags that choose calls.

use ptslice_analysis::select::{Filter, Pick};
use ptslice_clock::duration::parse_duration;
use ptslice_decoder::syscall;
use std::time::Duration;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Selecting calls")]
pub struct SelectArgs {
    /// A window: its id, `slowest` (in time), `longest` (in own instructions), `rarest` (by path) or `last-failed`
    #[arg(short = 'w', long = "window", value_name = "ID", value_delimiter = ',', value_parser = pick)]
    pub picks: Vec<Pick>,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    /// Only calls that failed with this error, by name or number
    #[arg(long, value_name = "ERRNO", value_delimiter = ',', allow_negative_numbers = true, value_parser = errno)]
    errno: Vec<u32>,
    /// Only this thread's calls
    #[arg(long, value_name = "TID", value_delimiter = ',')]
    tid: Vec<u32>,
    /// Only calls on the path whose id starts like this
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = id_prefix)]
    path: Vec<String>,
    /// Only calls of the shape whose id starts like this
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = id_prefix)]
    shape: Vec<String>,
    /// Only calls in which this function ran
    #[arg(long, value_name = "FUNCTION")]
    reaches: Option<String>,
    /// Only calls that took longer than this, such as 50us
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    slower_than: Option<Duration>,
    /// Count incomplete windows too, as far as they go
    #[arg(long)]
    incomplete: bool,
}

impl SelectArgs {
    pub fn filter(&self) -> Filter {
        Filter {
            picks: self.picks.clone(),
            only_failed: self.failed,
            errnos: self.errno.clone(),
            tids: self.tid.clone(),
            path_prefixes: self.path.clone(),
            shape_prefixes: self.shape.clone(),
            reaches: self.reaches.clone(),
            slower_than: self.slower_than,
            counts_incomplete: self.incomplete,
        }
    }
}

fn pick(text: &str) -> Result<Pick, &'static str> {
    match &text.to_ascii_lowercase()[..] {
        "slowest" => Ok(Pick::Slowest),
        "longest" => Ok(Pick::Longest),
        "rarest" => Ok(Pick::Rarest),
        "last-failed" => Ok(Pick::LastFailed),
        id => {
            let id = id.trim_start_matches('#').parse().ok().filter(|&id| id > 0);
            id.map(Pick::Id)
                .ok_or("give an id from 1 up, or slowest, longest, rarest or last-failed")
        }
    }
}

fn errno(text: &str) -> Result<u32, &'static str> {
    syscall::parse_errno(text).ok_or("give a name such as ENOENT, or its number")
}

fn id_prefix(text: &str) -> Result<String, &'static str> {
    let digits = text.to_ascii_lowercase().trim_start_matches("0x").to_owned();
    let is_id =
        (1..=16).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(digits).ok_or("give the hexadecimal digits that the report shows")
}
