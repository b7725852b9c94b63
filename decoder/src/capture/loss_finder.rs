//! Finds the spans in which rings lost records, while the file is read in its own order.

use super::losses::{Loss, Ring};
use ptslice_perf::bytes::Reader;
use ptslice_perf::layout::{IdIndexEntry, attr_flag, misc, record, sample};
use ptslice_perf::notes::Role;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::{EventInfo, Record};
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct LossFinder {
    /// Whether each thread has a ring, and not each CPU.
    pub is_per_thread: bool,
    rings: FxHashMap<Ring, RingState>,
    /// The last records' ring and their latest time, not yet in `rings`. Many in a row have one ring.
    latest: Option<(Ring, u64)>,
    ring_of_id: FxHashMap<u64, Ring>,
    losses: Vec<Loss>,
    /// How many records the LOST records tell of.
    told: u64,
}

#[derive(Default)]
struct RingState {
    last_time: u64,
    /// How many records LOST records have told of.
    told: u64,
    /// How many perf read from the events' own counts, after the run.
    counted: u64,
}

pub(crate) struct FoundLosses {
    pub losses: Vec<Loss>,
    pub records: u64,
}

impl LossFinder {
    /// A record that a ring kept.
    #[inline(always)]
    pub fn pass(&mut self, stamp: &Stamp) {
        let ring = self.ring_of(stamp);
        match &mut self.latest {
            Some((same, time)) if *same == ring => *time = stamp.time.max(*time),
            _ => {
                self.settle_latest();
                self.latest = Some((ring, stamp.time));
            }
        }
    }

    #[inline(never)]
    fn settle_latest(&mut self) {
        // The time of a record without a ring proves nothing of the other rings.
        if let Some((ring, time)) = self.latest.take().filter(|&(ring, _)| ring != Ring::Any) {
            let state = self.rings.entry(ring).or_default();
            state.last_time = state.last_time.max(time);
        }
    }

    /// The kernel writes a LOST record only when there is room again, before the next other record.
    pub fn add_lost(&mut self, data: &PerfData, stamp: &Stamp, id: u64, count: u64) {
        self.settle_latest();
        let ring = self.ring_of(stamp);
        let state = self.rings.entry(ring).or_default();
        state.told = state.told.saturating_add(count);
        self.told = self.told.saturating_add(count);
        let from = state.last_time.min(stamp.time);
        let event = data.event_of_id.get(id).map(|event| &data.events[usize::from(event)]);
        // A change of the kernel's text concerns every CPU.
        let reports_pokes = event.is_some_and(|event| event.attr.flags & attr_flag::TEXT_POKE != 0);
        let ring = if reports_pokes { Ring::Any } else { ring };
        self.losses.push(Loss { ring, from, until: stamp.time });
    }

    /// A full AUX buffer disables the trace's event, and the triggers in its group fall silent too.
    pub fn add_full_aux_buffer(&mut self, stamp: &Stamp) {
        self.losses.push(Loss { ring: self.ring_of(stamp), from: stamp.time, until: stamp.time });
    }

    pub fn add_id_index(&mut self, mut body: Reader<'_>) -> Option<()> {
        for _ in 0..body.read::<u64>()? {
            let IdIndexEntry { id, cpu, tid, .. } = body.read()?;
            let ring =
                if cpu as i32 == -1 { Ring::Thread(tid as u32) } else { Ring::Cpu(cpu as u32) };
            self.ring_of_id.insert(id, ring);
        }
        Some(())
    }

    /// After the run, perf writes each event's count of lost records as LOST_SAMPLES without a time.
    pub fn add_lost_samples(
        &mut self,
        data: &PerfData,
        found: &Record<'_>,
        stamp: &Stamp,
    ) -> Option<()> {
        let count = Reader(found.body).read::<u64>()?;
        if stamp.time == 0 && found.misc & misc::LOST_SAMPLES_BPF == 0 {
            let has_id = data.events.first()?.attr.sample_type & sample::IDENTIFIER != 0;
            let id = u64::from_le_bytes(*found.body.last_chunk()?);
            let ring = match self.ring_of_id.get(&id) {
                Some(&ring) if has_id => ring,
                _ => Ring::Any,
            };
            let state = self.rings.entry(ring).or_default();
            state.counted = state.counted.saturating_add(count);
        }
        Some(())
    }

    /// A ring that was still full at the end has lost more than its LOST records tell.
    pub fn finish(mut self) -> FoundLosses {
        self.settle_latest();
        let counted =
            self.rings.values().fold(0, |sum: u64, state| sum.saturating_add(state.counted));
        if counted > self.told {
            let is_unplaced = self.rings.get(&Ring::Any).is_some_and(|state| state.counted > 0);
            for (&ring, state) in self.rings.iter().filter(|(ring, _)| **ring != Ring::Any) {
                if is_unplaced || state.counted > state.told {
                    self.losses.push(Loss { ring, from: state.last_time, until: u64::MAX });
                }
            }
        }
        FoundLosses { losses: self.losses, records: counted.max(self.told) }
    }

    #[inline(always)]
    fn ring_of(&self, stamp: &Stamp) -> Ring {
        if self.is_per_thread {
            Ring::Thread(stamp.tid)
        } else {
            stamp.cpu.map_or(Ring::Any, Ring::Cpu)
        }
    }
}

/// Whether a record shows that its CPU's ring still had room. Those about code may have a ring of their own.
pub(crate) fn proves_room(kind: u32) -> bool {
    !matches!(kind, record::TEXT_POKE | record::KSYMBOL | record::BPF_EVENT | record::LOST)
}

/// The same for a sample. ptslice's recorder writes those about modules beside the changes of code.
pub(crate) fn sample_proves_room(event: &EventInfo) -> bool {
    event.role != Some(Role::Helper) || event.attr.aux_action != 0
}
