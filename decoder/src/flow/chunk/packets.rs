//! What each packet means for the flow, given the state that the packets before it left.

use super::state::{ChunkDecoder, Fup, State};
use crate::code::elf::READ_SIZE;
use crate::flow::event::Event;
use crate::flow::psb::{NextFlow, PsbHeader, mode_of};
use crate::flow::walker::{OnMiss, Target, WalkResult};
use crate::model::{Cause, View};
use ptslice_perf::packet::{Ip, Packet};

impl ChunkDecoder<'_, '_> {
    #[inline(always)]
    pub(super) fn apply(&mut self, packet: Packet, rest: &[u8]) -> WalkResult {
        if let Some(tick) = self.timer.update(packet) {
            return self.set_time(tick);
        }
        let address = packet.ip().and_then(|ip| self.expand(ip));
        if matches!(self.state, State::InGuest | State::LeavingGuest) {
            self.apply_in_guest(packet, address);
            return Ok(());
        }
        match packet {
            Packet::Tnt { marked, .. } => return self.pass_bits(marked),
            Packet::Tip(_) => self.pass_tip(address),
            Packet::Fup(_) => self.pass_fup(address, rest),
            Packet::Enable(_) => self.enable(address),
            Packet::Disable(_) => self.disable(address),
            Packet::Overflow => self.lose_packets(Cause::Overflow),
            Packet::ModeExec { .. } => {
                self.next_mode = mode_of(packet);
                if self.fup == Fup::Interrupt {
                    self.fup = Fup::Status;
                }
            }
            Packet::ModeTsx { aborted, .. } if self.state != State::Off => {
                self.fup = if aborted { Fup::Abort } else { Fup::Status };
            }
            Packet::Pip { guest: true, .. } if self.input.skips_guests => self.enter_guest(),
            Packet::Pip { .. } => self.page_switches += 1,
            Packet::Ptwrite { value, .. } if self.state == State::On => {
                let result = self.walker.use_bits_above(0);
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

    /// A VM entry is a PIP, and then a TIP or a TIP.PGD like that of a far branch.
    fn enter_guest(&mut self) {
        if self.state == State::On {
            let result = self.walk(Target::Disable { to: None, traced: None, page_switches: None });
            self.check(result);
        }
        self.push(Event::VmEntry);
        self.state = State::InGuest;
    }

    /// A VM exit is a FUP, a PIP and a TIP; or a PIP and a TIP.PGE if the guest wasn't traced just then.
    fn apply_in_guest(&mut self, packet: Packet, address: Option<u64>) {
        match packet {
            Packet::Pip { guest: true, .. } => self.state = State::InGuest,
            Packet::Pip { guest: false, .. } => self.state = State::LeavingGuest,
            Packet::ModeExec { .. } => self.next_mode = mode_of(packet),
            Packet::Overflow => self.lose_packets(Cause::Overflow),
            Packet::Tip(_) | Packet::Enable(_) if self.state == State::LeavingGuest => {
                self.end_compound_event();
                match address {
                    Some(address) => self.start(Event::Sync { address }, address),
                    None => self.lose(Cause::Mismatch, None),
                }
            }
            Packet::Disable(_) if self.state == State::LeavingGuest => {
                self.push(Event::Disable { to: 0 });
                self.state = State::Off;
            }
            _ => {}
        }
    }

    fn expand(&mut self, ip: Ip) -> Option<u64> {
        const LOW_16_BITS: u8 = 1;
        if self.doubts_last_ip && ip.form == LOW_16_BITS {
            return None;
        }
        let address = ip.expand(self.last_ip)?;
        (self.last_ip, self.doubts_last_ip) = (address, false);
        Some(address)
    }

    fn pass_bits(&mut self, marked: u64) -> WalkResult {
        match self.state {
            State::On => self.walker.add_bits(marked),
            State::Lost => Ok(()),
            _ => Err(Cause::Mismatch),
        }
    }

    fn pass_tip(&mut self, address: Option<u64>) {
        let result = match (self.state, address) {
            (State::On, Some(target)) => self.walker.branch_to(target),
            (State::Interrupted | State::Aborted, Some(target)) => {
                if self.state == State::Interrupted {
                    self.push(Event::Interrupt { from: self.walker.address });
                }
                (self.state, self.walker.address) = (State::On, target);
                Ok(())
            }
            (State::Lost, _) => Ok(()),
            _ => Err(Cause::Mismatch),
        };
        self.check(result);
        self.end_compound_event();
        self.resume_if_lost(address);
    }

    fn pass_fup(&mut self, address: Option<u64>, rest: &[u8]) {
        let meaning = std::mem::replace(&mut self.fup, Fup::Interrupt);
        let Some(address) = address else { return };
        let next = NextFlow::of(rest, self.errata);
        if self.state == State::On {
            let may_be_astray = meaning == Fup::Abort && self.errata.bdm64;
            let on_miss = if may_be_astray { OnMiss::Discard } else { self.on_miss() };
            match self.walker.walk(Target::Address(address), on_miss) {
                Err(cause) if !may_be_astray => self.check(Err(cause)),
                _ => self.walker.address = address,
            }
        } else if self.state == State::Lost && self.is_after_overflow() {
            // Errata BDM70 and APL12: tracing is off, whatever the FUP suggests.
            let is_off = next == NextFlow::Enable
                || self.errata.apl12
                    && PsbHeader::at_next_psb(rest, self.errata)
                        .is_some_and(|h| h.address.is_none());
            if !is_off {
                self.end_compound_event();
                self.resume_if_lost(Some(address));
            }
            // Erratum SKD010: the overflow's own FUP is missing, and this one may be an abort's.
            if meaning == Fup::Interrupt {
                return;
            }
        }
        match meaning {
            Fup::Status | Fup::Ptwrite => {
                self.end_compound_event();
                if next != NextFlow::Enable {
                    self.resume_if_lost(Some(address));
                }
                if meaning == Fup::Ptwrite && self.state == State::On {
                    self.pass_instruction();
                }
            }
            _ if self.state != State::On => {}
            // Erratum SKD022: a VM entry that turns tracing off looks like an interrupt before it.
            Fup::Interrupt if next == NextFlow::Disable && self.is_at_vm_entry() => {}
            Fup::Interrupt => self.state = State::Interrupted,
            Fup::Abort => self.state = State::Aborted,
        }
    }

    /// Steps over a PTWRITE. A loop around it may need no other packet, and still must count each round.
    fn pass_instruction(&mut self) {
        let blocks = &mut self.walker.paths.blocks;
        if let Some(block) = blocks.at(self.walker.address) {
            let end = blocks.head(&block, 1).end();
            let result = self.walk(Target::Address(end));
            self.check(result);
        }
    }

    fn is_at_vm_entry(&mut self) -> bool {
        let (view, address) = (self.walker.paths.blocks.view(), self.walker.address);
        if self.last_plain_stop == Some((view, address)) {
            return false;
        }
        let mut code = [0; READ_SIZE];
        self.input.code.read(view, address, &mut code);
        // VMLAUNCH or VMRESUME.
        let is_vm_entry = matches!(code, [0x0f, 0x01, 0xc2 | 0xc3, ..]);
        self.last_plain_stop = Some((view, address)).filter(|_| !is_vm_entry);
        is_vm_entry
    }

    /// The first FUP after an overflow says where tracing goes on. Any later one is an interrupt.
    fn is_after_overflow(&self) -> bool {
        let gap = self.walker.batch.gaps.last();
        gap.is_some_and(|gap| gap.cause == Cause::Overflow) && self.walker.address == 0
    }

    fn enable(&mut self, address: Option<u64>) {
        if self.state.is_enabled() {
            self.check(Err(Cause::Mismatch));
        }
        self.end_compound_event();
        match address {
            Some(address) => self.start(Event::Enable { address }, address),
            None => self.check(Err(Cause::Mismatch)),
        }
    }

    fn disable(&mut self, to: Option<u64>) {
        match self.state {
            State::On => {
                let traced = self.input.traced_ranges.as_deref();
                // perf never filters by CR3, and no PIP need follow a write that changes nothing.
                let page_switches = self.input.config.is_raw.then_some(self.page_switches);
                let result = self.walk(Target::Disable { to, traced, page_switches });
                self.check(result);
                self.push(Event::Disable { to: to.unwrap_or(0) });
            }
            State::Interrupted | State::Aborted => {
                self.push(Event::AsyncDisable { at: self.walker.address })
            }
            State::Lost => self.push(Event::Disable { to: 0 }),
            State::Off | State::InGuest | State::LeavingGuest => {}
        }
        self.state = State::Off;
        self.end_compound_event();
    }

    fn resume_if_lost(&mut self, address: Option<u64>) {
        let (Some(address), State::Lost) = (address, self.state) else { return };
        self.walker.address = address;
        if self.walker.paths.blocks.at(address).is_some() {
            self.start(Event::Sync { address }, address);
        }
    }

    pub(super) fn start(&mut self, event: Event, address: u64) {
        if let Some(time) = self.held_time.take() {
            self.push(Event::Time(time));
        }
        self.push(event);
        (self.state, self.walker.address) = (State::On, address);
    }

    /// The flow has moved by a packet with an address, which ends what earlier packets announced.
    pub(super) fn end_compound_event(&mut self) {
        (self.fup, self.page_switches) = (Fup::Interrupt, 0);
        if let Some(mode) = self.next_mode.take() {
            self.set_view(View { mode, ..self.walker.paths.blocks.view() });
        }
    }
}
