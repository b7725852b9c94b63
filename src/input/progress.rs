//! A progress bar for decoding that takes long.

use indicatif::{ProgressBar, ProgressStyle};
use ptslice_decoder::{Step, Verdict, Visitor, Window};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(500);

pub struct Progress<'a> {
    visitor: &'a mut dyn Visitor,
    size: u64,
    started: Instant,
    bar: Option<ProgressBar>,
}

impl<'a> Progress<'a> {
    pub fn new(visitor: &'a mut dyn Visitor, size: u64) -> Self {
        Self { visitor, size, started: Instant::now(), bar: None }
    }
}

impl Visitor for Progress<'_> {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        self.visitor.window(window, steps)
    }

    fn wants_steps(&mut self, id: u64) -> bool {
        self.visitor.wants_steps(id)
    }

    fn progress(&mut self, bytes: u64) {
        if self.started.elapsed() < PATIENCE {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "decoding {wide_bar} {bytes}/{total_bytes}, {eta} left",
            );
            ProgressBar::new(self.size)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_position(bytes);
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
