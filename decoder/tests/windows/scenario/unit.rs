//! A CPU's PT unit, and the ways in which a recording loses something.

use super::Scenario;
use super::recording::Stamp;
use crate::encoder::{Encoder, MODE_64, OVF, PSBEND};
use bytemuck::bytes_of;
use ptslice_perf::layout::{Aux, record};

pub const PIP_GUEST: &[u8] = b"\x02\x43\x01\x20\0\0\0\0";
pub const PIP_HOST: &[u8] = b"\x02\x43\x00\x10\0\0\0\0";

#[derive(Default)]
pub struct Unit {
    pub packets: Encoder,
    is_enabled: bool,
    is_dropping: bool,
}

impl Scenario {
    /// The driver enables the unit.
    pub fn start_trace(&mut self) {
        if self.unit().is_enabled {
            return;
        }
        let (ip, tsc) = (self.ip(), self.tsc_packet());
        self.unit().is_enabled = true;
        self.send(|packets| {
            if packets.bytes.is_empty() {
                packets.psb().raw(&tsc).raw(MODE_64).raw(PSBEND);
            }
            packets.raw(&tsc).enable(ip)
        });
    }

    pub fn stop_trace(&mut self) {
        let ip = self.ip();
        self.send(|packets| packets.stop(ip));
        self.unit().is_enabled = false;
    }

    /// Tells the time, as an MTC does. There is one after each switch, and none in between.
    pub fn timing_packet(&mut self) {
        let tsc = self.tsc_packet();
        self.insert_bytes(&tsc);
    }

    pub fn psb(&mut self) {
        let (ip, tsc) = (self.ip(), self.tsc_packet());
        self.send(|packets| packets.psb().raw(&tsc).raw(MODE_64).fup(ip).raw(PSBEND));
    }

    /// Puts bytes between the packets.
    pub fn insert_bytes(&mut self, bytes: &[u8]) {
        self.send(|packets| packets.raw(bytes));
    }

    /// The CPU drops the packets of `body`, and says so.
    pub fn overflow(&mut self, body: impl FnOnce(&mut Self)) {
        self.drop_packets(body);
        let (ip, tsc) = (self.ip(), self.tsc_packet());
        self.send(|packets| packets.raw(OVF).raw(&tsc).fup(ip));
    }

    /// The AUX buffer is full during `body`, which the kernel reports.
    pub fn with_full_buffer(&mut self, body: impl FnOnce(&mut Self)) {
        let size = self.unit().packets.bytes.len() as u64;
        let (aux, stamp) = (Aux { offset: 0, size, flags: Aux::TRUNCATED }, self.stamp());
        self.records.side_band(record::AUX, 0, stamp, bytes_of(&aux));
        self.drop_packets(body);
        self.psb();
    }

    /// The kernel has no room for the records of `body`, and says so afterwards.
    pub fn with_lost_records(&mut self, body: impl FnOnce(&mut Self)) {
        self.drop_records(body);
        let (id_and_count, stamp) = ([0u64, 1], self.stamp());
        self.records.side_band(record::LOST, 0, stamp, bytes_of(&id_and_count));
    }

    /// The records of `body` are missing, and nothing says so yet.
    pub fn drop_records(&mut self, body: impl FnOnce(&mut Self)) {
        let kept = self.records.0.len();
        body(self);
        self.records.0.truncate(kept);
    }

    /// The kernel says that it has patched a function that starts with `work`, though its first byte stays.
    pub fn poke(&mut self, function: &str) {
        let (address, stamp) = (self.text.function(function), self.stamp());
        let (lengths, old_new_and_padding) = ([1u16, 1], [0x48, 0x48, 0, 0]);
        let body = [bytes_of(&address), bytes_of(&lengths), &old_new_and_padding].concat();
        self.records.side_band(record::TEXT_POKE, 0, stamp, &body);
    }

    /// perf reads after the run that one record was lost, and writes that down without a time.
    pub fn count_lost_samples(&mut self) {
        self.records.side_band(
            record::LOST_SAMPLES,
            0,
            Stamp { time: 0, cpu: 0, tid: 0 },
            bytes_of(&1u64),
        );
    }

    /// VMRESUME, a guest that sends `packets`, and an exit to `vmx_vmexit`. The guest's kernel lies
    /// at the same addresses as ours, and `packets` gets one of them.
    pub fn run_guest(&mut self, packets: impl FnOnce(&mut Encoder, u64) -> &mut Encoder) {
        let (guest, host) = (self.text.function("do_syscall_64"), self.text.function("vmx_vmexit"));
        self.execute(b"\x0f\x01\xc3");
        self.send(|all| packets(all.raw(PIP_GUEST), guest));
        self.thread.ip = Some(host);
    }

    /// Where the host goes on after a VM exit.
    pub fn vm_exit_address(&mut self) -> u64 {
        self.text.function("vmx_vmexit")
    }

    /// Calls code that kcore lacks, which returns at once.
    pub fn call_unrecorded_code(&mut self) {
        let target = self.text.end() + (1 << 28);
        self.execute(b"\xff\xd0");
        self.push_frame();
        self.transfer(target);
        self.pop_frame();
    }

    /// The packets of `body` are missing, and nothing says so.
    pub fn drop_packets(&mut self, body: impl FnOnce(&mut Self)) {
        self.unit().is_dropping = true;
        body(self);
        self.unit().is_dropping = false;
    }

    pub(super) fn is_tracing(&self) -> bool {
        let unit = &self.units[self.thread.cpu];
        unit.is_enabled && !unit.is_dropping
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut Encoder) -> &mut Encoder) {
        if self.is_tracing() {
            write(&mut self.unit().packets);
        }
    }

    fn unit(&mut self) -> &mut Unit {
        &mut self.units[self.thread.cpu]
    }

    fn tsc_packet(&mut self) -> [u8; 8] {
        (self.now() << 8 | 0x19).to_le_bytes()
    }
}
