//! What each packet means for the flow, given the state that the packets before it left.

use super::{Chunk, State};
use crate::Cause;
use crate::code::{READ_SIZE, View};
use crate::flow::Event;
use crate::flow::follower::{Followed, Goal};
use crate::flow::header::{Header, mode_of, next_flow_packet};
use ptslice_perf::packet::{Ip, Packet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fup {
    Interrupt,
    Abort,
    /// It only says where the packet before it happened.
    Status,
    /// As `Status`, and the instruction there has run.
    Ptwrite,
}

impl Chunk<'_, '_> {
    pub(super) fn apply(&mut self, packet: Packet, rest: &[u8]) -> Followed {
        if let Some(tick) = self.timer.update(packet) {
            return self.set_time(tick);
        }
        let address = packet.ip().and_then(|ip| self.expand(ip));
        match packet {
            Packet::Tnt { marked, .. } => return self.pass_bits(marked),
            Packet::Tip(_) => self.pass_tip(address),
            Packet::Fup(_) => self.pass_fup(address, rest),
            Packet::Enable(_) => self.enable(address),
            Packet::Disable(_) => self.disable(address),
            Packet::Overflow => self.lose_packets(Cause::Overflow),
            Packet::ModeExec { long, default_32, .. } => {
                self.next_mode = Some(mode_of(long, default_32));
                if self.fup == Fup::Interrupt {
                    self.fup = Fup::Status;
                }
            }
            Packet::ModeTsx { aborted, .. } if self.state != State::Off => {
                self.fup = if aborted { Fup::Abort } else { Fup::Status };
            }
            Packet::Pip { .. } => self.page_switches += 1,
            Packet::Ptwrite { value, .. } if self.state == State::On => {
                let result = self.follower.use_bits_above(0);
                self.check(result);
                self.push(Event::Ptwrite(value));
            }
            _ => {}
        }
        if packet.announces_fup() {
            let is_ptwrite = matches!(packet, Packet::Ptwrite { .. });
            self.fup = if is_ptwrite { Fup::Ptwrite } else { Fup::Status };
        }
        Ok(())
    }

    fn expand(&mut self, ip: Ip) -> Option<u64> {
        let address = ip.expand(self.last_ip).filter(|_| !(self.doubts_last_ip && ip.form == 1))?;
        (self.last_ip, self.doubts_last_ip) = (address, false);
        Some(address)
    }

    fn pass_bits(&mut self, marked: u64) -> Followed {
        match self.state {
            State::On => self.follower.add_bits(marked),
            State::Lost => Ok(()),
            _ => Err(Cause::Mismatch),
        }
    }

    fn pass_tip(&mut self, address: Option<u64>) {
        let result = match (self.state, address) {
            (State::On, Some(target)) => self.follower.branch_to(target),
            (State::Interrupted { is_abort }, Some(target)) => {
                if !is_abort {
                    self.push(Event::Interrupt { from: self.follower.address });
                }
                (self.state, self.follower.address) = (State::On, target);
                Ok(())
            }
            (State::Lost, _) => Ok(()),
            _ => Err(Cause::Mismatch),
        };
        self.check(result);
        self.settle();
        self.resume_if_lost(address);
    }

    fn pass_fup(&mut self, address: Option<u64>, rest: &[u8]) {
        let meaning = std::mem::replace(&mut self.fup, Fup::Interrupt);
        let Some(address) = address else { return };
        let next = next_flow_packet(rest, self.errata);
        if self.state == State::On {
            let may_be_astray = meaning == Fup::Abort && self.errata.bdm64;
            let keeps_doubtful = self.source.settings.is_raw && !may_be_astray;
            match self.follower.walk(Goal::Reach(address), keeps_doubtful) {
                Err(cause) if !may_be_astray => self.check(Err(cause)),
                _ => self.follower.address = address,
            }
        } else if self.state == State::Lost && self.is_after_overflow() {
            // Errata BDM70 and APL12: tracing is off, whatever the FUP suggests.
            let is_off = matches!(next, Some(Packet::Enable(_)))
                || self.errata.apl12
                    && Header::at_next_psb(rest, self.errata).is_some_and(|h| h.address.is_none());
            if !is_off {
                self.settle();
                self.resume_if_lost(Some(address));
            }
            // Erratum SKD010: the overflow's own FUP is missing, and this one may be an abort's.
            if meaning == Fup::Interrupt {
                return;
            }
        }
        match meaning {
            Fup::Status | Fup::Ptwrite => {
                self.settle();
                if !matches!(next, Some(Packet::Enable(_))) {
                    self.resume_if_lost(Some(address));
                }
                if meaning == Fup::Ptwrite && self.state == State::On {
                    self.pass_instruction();
                }
            }
            _ if self.state != State::On => {}
            // Erratum SKD022: a VM entry that turns tracing off looks like an interrupt before it.
            Fup::Interrupt if matches!(next, Some(Packet::Disable(_))) && self.is_at_vm_entry() => {
            }
            _ => self.state = State::Interrupted { is_abort: meaning == Fup::Abort },
        }
    }

    /// So that a loop around it, which needs no other packet, is counted each time.
    fn pass_instruction(&mut self) {
        let blocks = &mut self.follower.legs.blocks;
        if let Some(block) = blocks.at(self.follower.address) {
            let end = blocks.head(&block, 1).end();
            let result = self.walk(Goal::Reach(end));
            self.check(result);
        }
    }

    fn is_at_vm_entry(&self) -> bool {
        let (view, mut code) = (self.follower.legs.blocks.view(), [0; READ_SIZE]);
        self.source.code.read(view, self.follower.address, &mut code);
        // VMLAUNCH or VMRESUME.
        matches!(code, [0x0f, 0x01, 0xc2 | 0xc3, ..])
    }

    /// The first FUP after an overflow says where tracing goes on. Any later one is an interrupt.
    fn is_after_overflow(&self) -> bool {
        let gap = self.follower.batch.gaps.last();
        gap.is_some_and(|gap| gap.cause == Cause::Overflow) && self.follower.address == 0
    }

    fn enable(&mut self, address: Option<u64>) {
        if matches!(self.state, State::On | State::Interrupted { .. }) {
            self.check(Err(Cause::Mismatch));
        }
        self.settle();
        match address {
            Some(address) => self.start(Event::Enable { address }, address),
            None => self.check(Err(Cause::Mismatch)),
        }
    }

    fn disable(&mut self, to: Option<u64>) {
        match self.state {
            State::On => {
                let traced = self.source.traced_ranges.as_deref();
                // perf never filters by CR3, and no PIP need follow a write that changes nothing.
                let page_switches = self.source.settings.is_raw.then_some(self.page_switches);
                let result = self.walk(Goal::Leave { to, traced, page_switches });
                self.check(result);
                self.push(Event::Leave { to: to.unwrap_or(0) });
            }
            State::Interrupted { .. } => self.push(Event::Stop { at: self.follower.address }),
            State::Lost => self.push(Event::Leave { to: 0 }),
            State::Off => {}
        }
        self.state = State::Off;
        self.settle();
    }

    fn resume_if_lost(&mut self, address: Option<u64>) {
        let Some(address) = address.filter(|_| self.state == State::Lost) else { return };
        self.follower.address = address;
        if self.follower.legs.blocks.at(address).is_some() {
            self.start(Event::Sync { address }, address);
        }
    }

    pub(super) fn start(&mut self, event: Event, address: u64) {
        if let Some(time) = self.held_time.take() {
            self.push(Event::Time(time));
        }
        self.push(event);
        (self.state, self.follower.address) = (State::On, address);
    }

    /// The flow has moved by a packet with an address, which ends what earlier packets announced.
    pub(super) fn settle(&mut self) {
        (self.fup, self.page_switches) = (Fup::Interrupt, 0);
        if let Some(mode) = self.next_mode.take() {
            self.set_view(View { mode, ..self.follower.legs.blocks.view() });
        }
    }
}
