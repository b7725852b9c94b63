//! libipt's instruction decoder behind a safe type. The `libipt` crate's wrapper won't do: it panics
//! at event-trace events, and can't allow for an erratum on a CPU that libipt doesn't know.
#![allow(unsafe_code)]

use crate::capture::pt_config::{CpuModel, PtConfig};
use crate::code::Code;
use crate::code::elf::READ_SIZE;
use crate::model::{Cause, Mode, View};
use libipt_sys as sys;
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// The code that libipt reads, anew for each instruction.
pub(super) struct Memory<'a> {
    pub code: &'a Code,
    pub view: Cell<View>,
}

pub(super) struct Decoder<'a> {
    raw: NonNull<sys::pt_insn_decoder>,
    /// What the last call returned.
    status: c_int,
    borrows: PhantomData<(&'a [u8], &'a Memory<'a>)>,
}

pub(super) enum Item {
    Instruction(u64),
    /// With the low 56 bits of the TSC, if it is known.
    Event(Kind, Option<u64>),
}

pub(super) enum Kind {
    Enabled(u64),
    Left { to: u64 },
    Stopped { at: u64 },
    Interrupted { from: u64 },
    Aborted,
    Overflow,
    Mode(Mode),
    Ptwrite(u64),
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Failure(u32);

impl<'a> Decoder<'a> {
    /// Starts at the PSB that `packets` begin with.
    pub fn new(
        packets: &'a [u8],
        memory: &'a Memory<'a>,
        settings: &PtConfig,
        traced: &[Range<u64>],
    ) -> Result<Self, Failure> {
        let config = configure(packets, settings, traced);
        // SAFETY: libipt copies the configuration and only reads the packets, which outlive it.
        let raw = NonNull::new(unsafe { sys::pt_insn_alloc_decoder(&config) })
            .ok_or(Failure(sys::pt_error_code_pte_nomem))?;
        let context = std::ptr::from_ref(memory).cast_mut().cast();
        // SAFETY: the decoder is live and owns its image; `read` gets a `Memory` that outlives both.
        let status = unsafe {
            sys::pt_image_set_callback(sys::pt_insn_get_image(raw.as_ptr()), Some(read), context);
            sys::pt_insn_sync_set(raw.as_ptr(), 0)
        };
        Ok(Self { raw, status, borrows: PhantomData })
    }

    pub fn next(&mut self) -> Result<Item, Failure> {
        let flags = u32::try_from(self.status).map_err(|_| Failure(self.status.unsigned_abs()))?;
        if flags & sys::pt_status_flag_pts_event_pending != 0 {
            // SAFETY: all zeros are a valid event, and libipt writes no more than the size given.
            let event = unsafe {
                let mut event: sys::pt_event = std::mem::zeroed();
                self.status =
                    sys::pt_insn_event(self.raw.as_ptr(), &mut event, size_of_val(&event));
                event
            };
            let tsc = (event.has_tsc() != 0).then_some(event.tsc);
            return if self.status < 0 { self.next() } else { Ok(Item::Event(kind(&event), tsc)) };
        }
        if self.is_at_end() {
            return Err(Failure(sys::pt_error_code_pte_eos));
        }
        // SAFETY: as for an event.
        let instruction = unsafe {
            let mut found: sys::pt_insn = std::mem::zeroed();
            self.status = sys::pt_insn_next(self.raw.as_ptr(), &mut found, size_of_val(&found));
            found
        };
        // An instruction comes with an error if libipt can't tell what follows it.
        if self.status < 0 && instruction.iclass == sys::pt_insn_class_ptic_unknown {
            return self.next();
        }
        Ok(Item::Instruction(instruction.ip))
    }

    /// Whether the last item used up the packets.
    pub fn is_at_end(&self) -> bool {
        let (end, event) = (sys::pt_status_flag_pts_eos, sys::pt_status_flag_pts_event_pending);
        u32::try_from(self.status).is_ok_and(|flags| flags & (end | event) == end)
    }

    /// How far it has read, which is some packets ahead of the flow.
    pub fn offset(&self) -> u64 {
        let mut offset = 0;
        // SAFETY: the decoder is live.
        unsafe { sys::pt_insn_get_offset(self.raw.as_ptr(), &mut offset) };
        offset
    }
}

impl Drop for Decoder<'_> {
    fn drop(&mut self) {
        // SAFETY: the decoder is live, and is not used again.
        unsafe { sys::pt_insn_free_decoder(self.raw.as_ptr()) }
    }
}

impl Failure {
    pub const ENDLESS_LOOP: Self = Self(sys::pt_error_code_pte_bad_query);

    /// `None` if the packets have merely run out.
    pub fn cause(self) -> Option<Cause> {
        match self.0 {
            sys::pt_error_code_pte_eos => None,
            sys::pt_error_code_pte_nomap => Some(Cause::NoCode),
            sys::pt_error_code_pte_bad_opc | sys::pt_error_code_pte_bad_packet => {
                Some(Cause::BadPacket)
            }
            _ => Some(Cause::Mismatch),
        }
    }

    pub fn message(self) -> String {
        // SAFETY: libipt has a static string for every number.
        unsafe { CStr::from_ptr(sys::pt_errstr(self.0)) }.to_string_lossy().into_owned()
    }
}

fn configure(packets: &[u8], settings: &PtConfig, traced: &[Range<u64>]) -> sys::pt_config {
    // SAFETY: all zeros are libipt's own default.
    let mut config: sys::pt_config = unsafe { std::mem::zeroed() };
    let bytes = packets.as_ptr_range();
    config.size = size_of_val(&config);
    (config.begin, config.end) = (bytes.start.cast_mut(), bytes.end.cast_mut());
    if let Some(CpuModel { family, model }) = settings.cpu {
        config.cpu.vendor = sys::pt_cpu_vendor_pcv_intel;
        (config.cpu.family, config.cpu.model) = (family as u16, model as u8);
        // SAFETY: both point into `config`. An unknown CPU leaves the errata empty.
        unsafe { sys::pt_cpu_errata(&mut config.errata, &config.cpu) };
    }
    config.errata.set_bdm70(1);
    config.cpuid_0x15_ebx = settings.tsc_per_crystal.numerator as u32;
    config.cpuid_0x15_eax = settings.tsc_per_crystal.denominator as u32;
    config.mtc_freq = settings.mtc_period.unwrap_or(0) as u8;
    config.nom_freq = settings.nominal_ratio as u8;
    // SAFETY: every member of the union is plain integers.
    unsafe { config.flags.variant.insn.set_enable_tick_events(1) };
    let filter = &mut config.addr_filter;
    let bounds = |n: usize| traced.get(n).map_or((0, 0), |r| (r.start, r.end.saturating_sub(1)));
    (filter.addr0_a, filter.addr0_b) = bounds(0);
    (filter.addr1_a, filter.addr1_b) = bounds(1);
    (filter.addr2_a, filter.addr2_b) = bounds(2);
    (filter.addr3_a, filter.addr3_b) = bounds(3);
    filter.config.addr_cfg = (0..traced.len().min(4)).map(|n| 1 << (4 * n)).sum();
    config
}

fn kind(event: &sys::pt_event) -> Kind {
    let (of, is_status) = (&event.variant, event.status_update() != 0);
    // SAFETY: the event's type says which member of the union is set.
    unsafe {
        match event.type_ {
            sys::pt_event_type_ptev_enabled if !is_status => Kind::Enabled(of.enabled.ip),
            sys::pt_event_type_ptev_disabled if !is_status => {
                Kind::Left { to: if event.ip_suppressed() != 0 { 0 } else { of.disabled.ip } }
            }
            sys::pt_event_type_ptev_async_disabled => Kind::Stopped { at: of.async_disabled.at },
            sys::pt_event_type_ptev_async_branch => {
                Kind::Interrupted { from: of.async_branch.from }
            }
            sys::pt_event_type_ptev_tsx if of.tsx.aborted() != 0 => Kind::Aborted,
            sys::pt_event_type_ptev_overflow => Kind::Overflow,
            sys::pt_event_type_ptev_exec_mode => Kind::Mode(match of.exec_mode.mode {
                sys::pt_exec_mode_ptem_16bit => Mode::Bits16,
                sys::pt_exec_mode_ptem_32bit => Mode::Bits32,
                _ => Mode::Bits64,
            }),
            sys::pt_event_type_ptev_ptwrite => Kind::Ptwrite(of.ptwrite.payload),
            _ => Kind::Other,
        }
    }
}

unsafe extern "C" fn read(
    buffer: *mut u8,
    size: usize,
    _: *const sys::pt_asid,
    address: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `Decoder::new` gave libipt this pointer.
    let memory = unsafe { &*context.cast::<Memory<'_>>() };
    let mut code = [0; READ_SIZE];
    let length = memory.code.read(memory.view.get(), address, &mut code).min(size);
    // SAFETY: libipt's buffer has room for `size` bytes.
    unsafe { buffer.copy_from_nonoverlapping(code.as_ptr(), length) };
    if length == 0 { -(sys::pt_error_code_pte_nomap as c_int) } else { length as c_int }
}
