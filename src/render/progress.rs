//! A progress bar for decoding that takes long.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(500);

/// Several threads may decode at once, and only one of them can draw.
static LINE: Mutex<()> = Mutex::new(());

/// Returns what is to be told the bytes done. The bar goes away when that is dropped.
pub fn bar(size: u64) -> Box<dyn FnMut(u64)> {
    let (started, mut bar) = (Instant::now(), None);
    Box::new(move |done| {
        if bar.is_none() && started.elapsed() >= PATIENCE {
            bar = LINE.try_lock().ok().map(|line| (new_bar(size), line));
        }
        bar.iter().for_each(|(bar, _)| bar.set_position(done));
    })
}

fn new_bar(size: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("decoding {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::new(size)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
