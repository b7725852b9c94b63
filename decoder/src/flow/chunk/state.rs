//! What the decoder of a chunk knows between two packets, and how it writes times and gaps.

use crate::flow::errata::Errata;
use crate::flow::event::{Batch, Event};
use crate::flow::input::{Input, TimedView};
use crate::flow::stretch::Stretch;
use crate::flow::time::{TimeTracker, Timestamp};
use crate::flow::tnt_path::TntPathCache;
use crate::flow::walker::{FlowWalker, OnMiss, Target, WalkResult};
use crate::model::{Branch, Cause, Gap, Mode, View};
use ptslice_perf::packet::Parser;

/// What a FUP packet means, which the packets before it decide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fup {
    Interrupt,
    Abort,
    /// It only says where the packet before it happened.
    Status,
    /// As `Status`, and the instruction there has run.
    Ptwrite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// The walker knows where the flow is.
    On,
    /// After a FUP, until a packet says where the flow went.
    Interrupted,
    /// The same, where the FUP is that of a transaction's abort.
    Aborted,
    Off,
    /// After a gap, until a packet has an address with code.
    Lost,
    /// In a virtual machine, from a PIP with the NR bit to one without.
    InGuest,
    /// After that, until a packet says where the host goes on.
    LeavingGuest,
}

impl State {
    pub fn is_enabled(self) -> bool {
        matches!(self, Self::On | Self::Interrupted | Self::Aborted)
    }
}

pub struct ChunkDecoder<'a, 'c> {
    pub(super) input: &'a Input<'c>,
    pub(super) stream: usize,
    pub(super) walker: FlowWalker<'a>,
    pub(super) stretch: Stretch,
    pub(super) errata: Errata,
    pub(super) parser: Parser,
    pub(super) timer: TimeTracker,
    pub(super) state: State,
    pub(super) last_ip: u64,
    /// After lost bytes, the upper part of `last_ip` may not be what the CPU compresses against.
    pub(super) doubts_last_ip: bool,
    /// The offset in the stream of the packet being read.
    pub(super) offset: u64,
    /// What the next FUP means.
    pub(super) fup: Fup,
    pub(super) next_mode: Option<Mode>,
    /// PIP packets since the flow last moved by a TIP.
    pub(super) page_switches: u32,
    /// The latest measured time, if it came while tracing was off.
    pub(super) held_time: Option<u64>,
    pub(super) view_expires: u64,
    /// The index of this PSB period's gap that may have hidden calls.
    pub(super) gap_that_hid_calls: Option<usize>,
    /// Where tracing last went off, if that was no VM entry. The driver always stops it at one place.
    pub(super) last_plain_stop: Option<(View, u64)>,
}

impl<'a, 'c> ChunkDecoder<'a, 'c> {
    pub fn new(
        input: &'a Input<'c>,
        stream: usize,
        paths: &'a mut TntPathCache,
        batch: Batch,
    ) -> Self {
        Self {
            input,
            stream,
            walker: FlowWalker::new(paths, batch),
            stretch: Stretch::new(!input.config.has_cyc),
            errata: Errata::of(input.config.cpu),
            parser: Parser::default(),
            timer: TimeTracker::new(input.config, input.capture.streams[stream].reference_tsc),
            state: State::Off,
            last_ip: 0,
            doubts_last_ip: false,
            offset: 0,
            fup: Fup::Interrupt,
            next_mode: None,
            page_switches: 0,
            held_time: None,
            view_expires: 0,
            gap_that_hid_calls: None,
            last_plain_stop: None,
        }
    }

    pub(super) fn set_time(&mut self, tick: Timestamp) -> WalkResult {
        let Some(clock) = self.input.config.clock else { return Ok(()) };
        let is_on = self.state.is_enabled();
        if let Timestamp::Measured(tsc) = tick
            && is_on
            && clock.perf_time(tsc) < self.view_expires
        {
            return self.walker.pass_time(clock.perf_time(tsc));
        }
        let result = if is_on { self.walker.use_bits_above(0) } else { Ok(()) };
        match tick {
            Timestamp::Estimate(tsc) if is_on => self.push(Event::Estimate(clock.perf_time(tsc))),
            Timestamp::Estimate(_) => {}
            Timestamp::Measured(tsc) => {
                let time = clock.perf_time(tsc);
                if is_on {
                    self.push(Event::Time(time))
                } else {
                    self.held_time = Some(time)
                }
                if time >= self.view_expires {
                    self.change_view(time);
                }
            }
        }
        result
    }

    fn change_view(&mut self, time: u64) {
        let TimedView { view, expires } = self.input.view_at(self.stream, time);
        self.view_expires = expires;
        self.set_view(View { mode: self.walker.paths.blocks.view().mode, ..view });
    }

    pub(super) fn set_view(&mut self, view: View) {
        if view != self.walker.paths.blocks.view() {
            self.walker.paths.set_view(view);
            self.push(Event::View(view));
        }
    }

    /// In a bare stream, what leads up to a mismatch is kept, as libipt keeps it.
    pub(super) fn on_miss(&self) -> OnMiss {
        if self.input.config.is_raw { OnMiss::Keep } else { OnMiss::Discard }
    }

    pub(super) fn walk(&mut self, target: Target<'_>) -> WalkResult {
        self.walker.walk(target, self.on_miss())
    }

    #[inline]
    pub(super) fn check(&mut self, result: WalkResult) {
        if let Err(cause) = result {
            self.lose(cause, Some(self.walker.address));
        }
    }

    /// Packets are missing here, but the bits that came before are good.
    pub(super) fn lose_packets(&mut self, cause: Cause) {
        let is_on = self.state.is_enabled();
        if self.state == State::On {
            _ = self.walker.use_bits_above(0);
        }
        self.lose(cause, is_on.then_some(self.walker.address));
        (self.walker.address, self.parser) = (0, Parser::default());
        if cause != Cause::Overflow {
            self.timer.forget_mtc_base();
        }
    }

    #[cold]
    pub(super) fn lose(&mut self, cause: Cause, address: Option<u64>) {
        let cpu = self.input.capture.streams[self.stream].cpu;
        let mut gap = Gap { cpu, address, ..Gap::new(cause, self.offset) };
        if let (Cause::NoCode, Some(address)) = (cause, address) {
            gap.message = self.input.code.explain_missing(self.walker.paths.blocks.view(), address);
        } else if cause == Cause::Overwritten && !self.input.config.is_snapshot {
            gap.message =
                "this part lies before the stream's first PSB, where decoding can start".into();
        }
        let block = address.and_then(|address| self.walker.paths.blocks.at(address));
        let is_at_return = block.is_some_and(|block| block.branch == Branch::Return);
        let gaps = &self.walker.batch.gaps;
        match self.gap_that_hid_calls.map(|index| &gaps[index]) {
            // The CPU still compresses returns to the calls that the gap hid or made us forget.
            Some(earlier) if cause == Cause::Mismatch && is_at_return => {
                (gap.cause, gap.message) = (earlier.cause, earlier.message.clone());
            }
            // An overflow empties the CPU's return stack too.
            _ if cause == Cause::Overflow => self.gap_that_hid_calls = None,
            _ => self.gap_that_hid_calls = Some(gaps.len()),
        }
        if let Some(time) = self.held_time.take() {
            self.push(Event::Time(time));
        }
        self.push(Event::Gap(self.walker.batch.gaps.len() as u32));
        self.walker.batch.gaps.push(gap);
        self.walker.forget();
        self.fup = Fup::Interrupt;
        // A guest's addresses must not be taken for the host's after a gap either.
        if self.state != State::InGuest {
            self.state = State::Lost;
        }
    }

    #[inline]
    pub(super) fn push(&mut self, event: Event) {
        self.walker.batch.events.push(event);
    }
}
