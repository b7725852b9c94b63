//! What a trace holds, if it is not a flow of instructions.

use crate::capture::stream::Stream;
use ptslice_perf::packet::{Packet, Parser, find_psb};

/// Names the first kind of packet that carries something other than flow, time or status.
pub(crate) fn other_than_flow(streams: &[Stream]) -> Option<&'static str> {
    streams.iter().find_map(|stream| {
        let (mut parser, mut spare) = (Parser::default(), Vec::new());
        let bytes = stream.bytes(0..stream.length, &mut spare);
        let mut rest = &bytes[find_psb(bytes)?..];
        loop {
            let (packet, length) = parser.parse(rest).ok()?;
            match packet {
                Packet::Ptwrite { .. } => return Some("PTWRITE values"),
                Packet::BlockBegin { .. } => return Some("PEBS records"),
                Packet::Cfe { .. } => return Some("event trace"),
                Packet::ExStop { .. }
                | Packet::Mwait { .. }
                | Packet::PowerEntry(_)
                | Packet::PowerExit(_) => return Some("power events"),
                _ => rest = &rest[length..],
            }
        }
    })
}
