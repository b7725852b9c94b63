//! The time in a stream, from its timing packets.

use crate::capture::pt_config::{PtConfig, Ratio};
use ptslice_perf::packet::{Packet, whole_tsc};

/// A time in TSC ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timestamp {
    /// From TSC or MTC: whatever follows it happened later.
    Measured(u64),
    /// From counting cycles, whose length is only roughly known.
    Estimate(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct TimeTracker {
    tsc_per_crystal: Ratio,
    mtc_period: u32,
    nominal_ratio: u64,
    /// A TSC from near the trace, for the top byte that TSC packets lack.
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

impl TimeTracker {
    pub fn new(config: &PtConfig, reference: u64) -> Self {
        Self {
            tsc_per_crystal: config.tsc_per_crystal,
            mtc_period: config.mtc_period.unwrap_or(0),
            nominal_ratio: config.nominal_ratio,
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
    pub fn forget_mtc_base(&mut self) {
        self.base = None;
    }

    /// The new time, if the packet gives one.
    #[inline(always)]
    pub fn update(&mut self, packet: Packet) -> Option<Timestamp> {
        match packet {
            Packet::Tsc(low) => {
                let tsc = whole_tsc(low, self.reference);
                (self.tsc, self.base, self.cycles) = (Some(tsc), None, 0);
                return Some(Timestamp::Measured(tsc));
            }
            Packet::Tma { ctc, fast } => {
                let since_mtc = u64::from(ctc) & ((1 << self.mtc_period) - 1);
                let behind = self.in_tsc_ticks(since_mtc)?.wrapping_add(fast.into());
                (self.base, self.crystal_ticks) = (self.tsc?.checked_sub(behind), 0);
                self.last_mtc = (ctc >> self.mtc_period) as u8;
                self.known_bits = Some((u16::MAX >> self.mtc_period) as u8);
            }
            Packet::Mtc(mtc) => return self.pass_mtc(mtc).map(Timestamp::Measured),
            Packet::Cbr(ratio) => self.bus_ratio = ratio.into(),
            Packet::Cyc(cycles) => return self.pass_cyc(cycles).map(Timestamp::Estimate),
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

    fn pass_cyc(&mut self, cycles: u64) -> Option<u64> {
        self.cycles = self.cycles.saturating_add(cycles);
        let mut ticks = self.cycles.checked_mul(self.nominal_ratio)?.checked_div(self.bus_ratio)?;
        if self.base.is_some() {
            // Had a whole period passed, an MTC would have said so.
            ticks = ticks.min(self.in_tsc_ticks(1 << self.mtc_period)?);
        }
        if ticks == 0 { None } else { self.tsc?.checked_add(ticks) }
    }

    fn in_tsc_ticks(&self, crystal_ticks: u64) -> Option<u64> {
        crystal_ticks
            .wrapping_mul(self.tsc_per_crystal.numerator)
            .checked_div(self.tsc_per_crystal.denominator)
    }
}
