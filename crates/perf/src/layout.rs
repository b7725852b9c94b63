//! perf.data's structures and numbers. All of them are little-endian.

use bytemuck::{Pod, Zeroable};
use ptslice_clock::tsc::TscConversion;

pub const MAGIC: [u8; 8] = *b"PERFILE2";
/// The whole header of a file written to a pipe: the magic and this size.
pub const PIPE_HEADER_SIZE: u64 = 16;
/// How the TRACING_DATA feature starts.
pub const TRACING_MAGIC: &[u8] = b"\x17\x08\x44tracing";

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Section {
    pub offset: u64,
    pub size: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FileHeader {
    pub magic: [u8; 8],
    pub size: u64,
    /// One attr and the [`Section`] of its ids.
    pub attr_size: u64,
    pub attrs: Section,
    /// Its size stays 0 until the recorder has finished.
    pub data: Section,
    pub event_types: Section,
    pub features: [u64; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
}

/// The first 128 bytes of `perf_event_attr`: all that we use, and all that older perfs accept.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Attr {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clock_id: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
}

/// The body of TIME_CONV.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TimeConv {
    pub shift: u64,
    pub mult: u64,
    pub zero: u64,
    pub cycles: u64,
    pub mask: u64,
    pub has_zero: u8,
    pub is_short: u8,
    pub padding: [u8; 6],
}

impl TimeConv {
    /// `None` if the kernel gave no usable conversion.
    pub fn conversion(&self) -> Option<TscConversion> {
        if self.has_zero == 0 {
            return None;
        }
        TscConversion { shift: self.shift, mult: self.mult, zero: self.zero }.checked()
    }
}

impl From<TscConversion> for TimeConv {
    fn from(TscConversion { shift, mult, zero }: TscConversion) -> Self {
        Self { shift, mult, zero, has_zero: 1, ..Self::default() }
    }
}

/// One entry of ID_INDEX, after its count.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct IdIndexEntry {
    pub id: u64,
    pub index: u64,
    pub cpu: u64,
    pub tid: u64,
}

/// The body of AUXTRACE_INFO. The address filter's text and the event-trace capability follow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct IntelPtInfo {
    /// [`IntelPtInfo::KIND`].
    pub kind: u32,
    pub padding: u32,
    pub pmu_type: u64,
    pub time_shift: u64,
    pub time_mult: u64,
    pub time_zero: u64,
    pub has_time_zero: u64,
    pub tsc_mask: u64,
    pub noretcomp_mask: u64,
    /// 0 none, 1 the sched_switch tracepoint, 2 SWITCH, 3 SWITCH_CPU_WIDE.
    pub switch_records: u64,
    pub snapshot: u64,
    pub per_cpu: u64,
    pub mtc_mask: u64,
    pub mtc_period_mask: u64,
    pub tsc_ctc_numerator: u64,
    pub tsc_ctc_denominator: u64,
    pub cyc_mask: u64,
    pub max_non_turbo_ratio: u64,
    pub filter_length: u64,
}

impl IntelPtInfo {
    pub const KIND: u32 = 1;
}

/// The body of AUXTRACE. Its payload follows, outside the size in the record's header.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AuxTrace {
    /// With the zeros that pad the payload to 8 bytes.
    pub size: u64,
    /// The position in the ring, which counts no padding.
    pub offset: u64,
    /// The TSC when the ring was drained.
    pub reference: u64,
    pub index: u32,
    pub tid: u32,
    pub cpu: u32,
    pub padding: u32,
}

/// The body of AUX.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Aux {
    pub offset: u64,
    pub size: u64,
    pub flags: u64,
}

impl Aux {
    pub const TRUNCATED: u64 = 1;
    pub const PARTIAL: u64 = 4;
}

/// How MMAP and MMAP2 start.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Mmap {
    pub pid: u32,
    pub tid: u32,
    pub address: u64,
    pub length: u64,
    pub file_offset: u64,
}

/// What MMAP2 has between [`Mmap`] and the file name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Mmap2 {
    /// Device and inode; with [`misc::MMAP_BUILD_ID`], a length, 3 spare bytes and a build id.
    pub identity: [u8; 24],
    pub protection: u32,
    pub flags: u32,
}

/// The body of FORK and EXIT.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    pub time: u64,
}

/// The body of KSYMBOL, before the name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Ksymbol {
    pub address: u64,
    pub length: u32,
    pub kind: u16,
    pub flags: u16,
}

impl Ksymbol {
    pub const BPF: u16 = 1;
    pub const OUT_OF_LINE: u16 = 2;
    pub const UNREGISTER: u16 = 1;
}

/// The body of TEXT_POKE, before the old and the new bytes.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TextPoke {
    pub address: u64,
    pub old_length: u16,
    pub new_length: u16,
}

/// Declares a module of numbers, with a way to name one for `dump --records`.
macro_rules! named_numbers {
    ($($name:ident = $number:literal),* $(,)?) => {
        $(pub const $name: u32 = $number;)*

        pub fn name(number: u32) -> Option<&'static str> {
            match number {
                $($number => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}

/// [`RecordHeader::kind`]. The kernel writes those below 64, the recorder the rest.
pub mod record {
    named_numbers! {
        MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
        SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
        SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
        TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21,
        HEADER_ATTR = 64, HEADER_EVENT_TYPE = 65, HEADER_TRACING_DATA = 66, HEADER_BUILD_ID = 67,
        FINISHED_ROUND = 68, ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72,
        THREAD_MAP = 73, CPU_MAP = 74, EVENT_UPDATE = 78, TIME_CONV = 79, HEADER_FEATURE = 80,
        COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84,
    }
}

/// Bit numbers in [`FileHeader::features`].
pub mod feature {
    named_numbers! {
        TRACING_DATA = 1, BUILD_ID = 2, HOSTNAME = 3, OSRELEASE = 4, VERSION = 5, ARCH = 6,
        NRCPUS = 7, CPUDESC = 8, CPUID = 9, CMDLINE = 11, EVENT_DESC = 12, PMU_MAPPINGS = 16,
        GROUP_DESC = 17, AUXTRACE = 18, DIR_FORMAT = 24, CLOCK_DATA = 29,
    }
}

/// [`Attr::kind`], for the PMUs whose number is fixed.
pub mod pmu {
    named_numbers! { HARDWARE = 0, SOFTWARE = 1, TRACEPOINT = 2, BREAKPOINT = 5 }
}

/// Bits of [`RecordHeader::misc`].
pub mod misc {
    pub const MODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const LOST_SAMPLES_BPF: u16 = 1 << 15;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// Bits of [`Attr::sample_type`].
pub mod sample {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const AUX: u64 = 1 << 20;
}

/// Bits of [`Attr::read_format`].
pub mod read_format {
    pub const TIME_ENABLED: u64 = 1;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// Bits of [`Attr::flags`].
pub mod attr_flag {
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const USE_CLOCK_ID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const TEXT_POKE: u64 = 1 << 33;
}

/// Bits of [`Attr::aux_action`].
pub mod aux_action {
    pub const START_PAUSED: u32 = 1;
    pub const PAUSE: u32 = 1 << 1;
    pub const RESUME: u32 = 1 << 2;
}
