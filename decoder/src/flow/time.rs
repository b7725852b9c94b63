//! The time in a stream, from its timing packets.

use crate::capture::settings::Settings;
use ptslice_perf::packet::{Packet, whole_tsc};

/// A time in TSC ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tick {
    /// From TSC or MTC: whatever follows it happened later.
    Firm(u64),
    /// From counting cycles, whose length is only roughly known.
    Estimate(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    crystal: (u64, u64),
    mtc_period: u32,
    nominal_ratio: u64,
    reference: u64,
    tsc: Option<u64>,
    /// The TSC at a tick of the crystal, once a TMA has tied the two clocks.
    base: Option<u64>,
    crystal_ticks: u64,
    last_mtc: u8,
    /// The bits of `last_mtc` that are known: a TMA has only 16 of the crystal's.
    known_bits: Option<u8>,
    bus_ratio: u64,
    cycles: u64,
}

impl Timer {
    pub fn new(settings: &Settings, reference: u64) -> Self {
        Self {
            crystal: settings.crystal,
            mtc_period: settings.mtc_period.unwrap_or(0),
            nominal_ratio: settings.nominal_ratio,
            reference,
            tsc: None,
            base: None,
            crystal_ticks: 0,
            last_mtc: 0,
            known_bits: None,
            bus_ratio: 0,
            cycles: 0,
        }
    }

    /// Packets were lost, so MTCs mean nothing until the next TSC.
    pub fn lose_track(&mut self) {
        self.base = None;
    }

    /// The new time, if the packet gives one.
    pub fn update(&mut self, packet: Packet) -> Option<Tick> {
        match packet {
            Packet::Tsc(low) => {
                let tsc = whole_tsc(low, self.reference);
                (self.tsc, self.base, self.cycles) = (Some(tsc), None, 0);
                return Some(Tick::Firm(tsc));
            }
            Packet::Tma { ctc, fast } => {
                let since_mtc = u64::from(ctc) & ((1 << self.mtc_period) - 1);
                let behind = self.in_tsc_ticks(since_mtc)?.wrapping_add(fast.into());
                (self.base, self.crystal_ticks) = (self.tsc?.checked_sub(behind), 0);
                self.last_mtc = (ctc >> self.mtc_period) as u8;
                self.known_bits = Some((u16::MAX >> self.mtc_period) as u8);
            }
            Packet::Mtc(mtc) => return self.pass_mtc(mtc).map(Tick::Firm),
            Packet::Cbr(ratio) => self.bus_ratio = ratio.into(),
            Packet::Cyc(cycles) => return self.count(cycles).map(Tick::Estimate),
            _ => {}
        }
        None
    }

    #[inline]
    pub fn pass_mtc(&mut self, mtc: u8) -> Option<u64> {
        let periods = match (mtc.wrapping_sub(self.last_mtc), self.known_bits.take()) {
            (periods, Some(known)) => u64::from(periods & known),
            (0, None) => 256,
            (periods, None) => periods.into(),
        };
        self.last_mtc = mtc;
        self.crystal_ticks += periods << self.mtc_period;
        let tsc = self.base?.wrapping_add(self.in_tsc_ticks(self.crystal_ticks)?);
        (self.tsc, self.cycles) = (self.tsc.max(Some(tsc)), 0);
        self.tsc
    }

    fn count(&mut self, cycles: u64) -> Option<u64> {
        self.cycles = self.cycles.saturating_add(cycles);
        let mut ticks = self.cycles.checked_mul(self.nominal_ratio)?.checked_div(self.bus_ratio)?;
        if self.base.is_some() {
            // Had a whole period passed, an MTC would have said so.
            ticks = ticks.min(self.in_tsc_ticks(1 << self.mtc_period)?);
        }
        self.tsc?.checked_add(ticks).filter(|_| ticks != 0)
    }

    fn in_tsc_ticks(&self, crystal_ticks: u64) -> Option<u64> {
        crystal_ticks.wrapping_mul(self.crystal.0).checked_div(self.crystal.1)
    }
}
