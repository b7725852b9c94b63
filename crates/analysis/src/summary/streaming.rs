//! Turns the windows into text while the trace is being decoded.

use super::Decoded;
use crate::select::Selection;
use anyhow::{Context, Result};
use ptslice_decoder::{Window, in_order};
use std::sync::mpsc;
use std::thread::Builder;

/// So many windows go to a thread at once.
const BUNCH: usize = 256;

impl Decoded {
    /// Gives `write` what `render` appends for each selected window, in the order in which they end.
    /// Rendering takes as long as decoding, so it runs on all threads too. Neither the windows nor the
    /// lists behind each [`Spread`](super::Spread) are kept, so that memory doesn't grow with them.
    pub fn streaming(
        selection: &Selection<'_>,
        render: impl Fn(&Window, &mut Vec<u8>) -> Result<()> + Sync,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Self> {
        let render_all = |windows: Vec<Window>| {
            let mut text = Vec::new();
            windows.iter().try_for_each(|window| render(window, &mut text))?;
            anyhow::Ok(text)
        };
        let threads = selection.recording.options.threads;
        std::thread::scope(|scope| {
            let (sender, bunches) = mpsc::sync_channel(threads);
            // Sending fails only when writing has, and then that error is the one to tell.
            let send = move |windows| sender.send(windows).ok().context("the output has ended");
            let decode = || Self::in_bunches(selection, send);
            let started = (threads > 1).then(|| Builder::new().spawn_scoped(scope, decode));
            let Some(Ok(decoding)) = started else {
                return Self::in_bunches(selection, |windows| write(&render_all(windows)?));
            };
            let written =
                in_order::try_for_each(bunches.into_iter(), threads, render_all, |text| {
                    write(&text?)
                });
            let decoded = decoding.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            written.and(decoded)
        })
    }

    fn in_bunches(
        selection: &Selection<'_>,
        mut each: impl FnMut(Vec<Window>) -> Result<()>,
    ) -> Result<Self> {
        let mut bunch = Vec::with_capacity(BUNCH);
        let decoded = Self::without_spreads(selection, |window| {
            bunch.push(window);
            if bunch.len() < BUNCH {
                return Ok(());
            }
            each(std::mem::replace(&mut bunch, Vec::with_capacity(BUNCH)))
        });
        // What was decoded before an error is written too.
        if !bunch.is_empty() {
            each(bunch)?;
        }
        decoded
    }
}
