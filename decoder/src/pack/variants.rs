//! A packed recording with one part replaced, for fuzzing and for the tests of damaged input.
//! It gets past the checksum, and gives each parser the context in which its result is used.

use crate::capture::Capture;
use crate::capture::files::{Files, KernelFiles};
use crate::capture::sideband::Sideband;
use crate::capture::stream::Stream;
use crate::code::Code;
use crate::code::elf::Image;
use crate::code::kernel::Kernel;
use crate::code::user::UserCode;
use crate::error::Error;
use crate::format::pack::section;
use crate::trace::Trace;

use ptslice_perf::layout::feature;

/// With other bytes in a section, such as `data` or `index`.
pub fn with_section(base: &Trace, name: &str, bytes: &[u8]) -> Result<Trace, Error> {
    let mut pack = base.files.pack.clone().unwrap_or_default();
    pack.set(name, bytes.to_vec().into());
    let get = |name| pack.get(name).cloned().unwrap_or_default();
    let (data, notes) = (get(section::DATA), get(section::NOTES));
    Trace::from_files(Files { data, notes, pack: Some(pack), ..Files::default() })
}

/// With other tracepoint formats.
pub fn with_tracing_data(base: &Trace, bytes: &[u8]) -> Result<Trace, Error> {
    let mut trace = with_section(base, section::NOTES, &[])?;
    let data = &mut trace.capture.data;
    data.features.read(feature::TRACING_DATA, bytes);
    data.features.describe(&mut data.events, &data.event_of_id);
    Ok(trace)
}

/// The packets of the first stream.
pub fn packets(base: &Trace) -> Vec<u8> {
    let all = |stream: &Stream| stream.bytes(0..stream.length, &mut Vec::new()).to_vec();
    base.capture.streams.first().map(all).unwrap_or_default()
}

/// With other packets in the first stream.
pub fn with_packets(base: &Trace, bytes: &[u8]) -> Result<Trace, Error> {
    let mut trace = with_section(base, "", &[])?;
    let first = trace.capture.streams.first_mut().ok_or(Error::NoTrace)?;
    let old = std::mem::replace(first, Stream::whole(bytes.to_vec().into()));
    (first.cpu, first.tid, first.reference_tsc) = (old.cpu, old.tid, old.reference_tsc);
    Ok(trace)
}

/// A bare stream, and bare code at an address.
pub fn raw(packets: &[u8], code: &[u8], address: u64) -> Trace {
    let mut user = UserCode::new(&[], Vec::new());
    user.load("code".as_ref(), Image::flat(code.to_vec().into()), address);
    let capture = Capture::raw(packets.to_vec().into(), None);
    Trace::new(capture, Code { user, ..Code::default() }, Default::default())
}

/// No trace, but a kernel with this list as both its symbols and its modules.
pub fn with_kallsyms(list: &[u8]) -> Result<Trace, Error> {
    let mut empty_elf = b"\x7fELF\x02\x01\x01".to_vec();
    empty_elf.resize(64, 0);
    let (kallsyms, modules) = (list.to_vec().into(), list.to_vec().into());
    let kernel = Some(KernelFiles { kcore: empty_elf.into(), kallsyms, modules });
    let kernel =
        Kernel::new(&Files { kernel, ..Files::default() }, &mut Sideband::default(), None)?;
    let mut trace = raw(&[], &[], 0);
    trace.code_mut().kernel = kernel;
    Ok(trace)
}
