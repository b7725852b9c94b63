//! The values on a tape that want explaining.

use super::builder::Builder;
use super::names::Names;
use super::recorder::is_named;
use super::tape::{Tape, bytes_of};
use super::term::Term;
use super::trail::Trail;
use crate::values::AccessKind;
use crate::why::answer::Subject;
use crate::why::walk::arithmetic::{cut, errno_in};
use crate::why::walk::cell::Cell;
use iced_x86::Register;
use ptslice_decoder::{Class, View};

/// Every netlink family reports its errors through this exported function, whose third argument is
/// the error, and whose fourth starts with a pointer to the message.
const NETLINK_ACK: &str = "netlink_ack";
/// Where an error waits for the end of a netlink dump, and for an io_uring's completion queue.
const DUMP_ERROR: &str = "netlink_sock.dump_done_errno";
const COMPLETION_RESULT: &str = "io_cqe.res";
const MAX_MESSAGE: usize = 200;

/// What the call's body returned.
pub fn result(tape: &Tape<'_>) -> Option<Term> {
    let mut roots = tape.frames.iter().filter(|frame| frame.parent.is_none() && frame.has_returned);
    let body = roots.rfind(|frame| tape.steps[frame.steps.start].block.class == Class::Own)?;
    Some(Term::of(tape, Cell::register(Register::RAX), body.steps.end))
}

/// What a function returned: the last time that it failed, or else the last time.
pub fn function_result(names: &Names<'_>, function: &str) -> Option<(usize, Term)> {
    let tape = names.tape;
    let is_run = |&frame: &usize| {
        tape.frames[frame].has_returned && is_named(tape.frames[frame].function, function)
    };
    let cell_of = |frame: usize| {
        let id = names.signature(frame).and_then(|signature| signature.result.as_ref()?.type_id);
        let size = id.and_then(|id| names.types.size_of(id)).filter(|&size| size > 0);
        (Cell::register(Register::RAX).low(size.unwrap_or(8)), tape.frames[frame].steps.end)
    };
    let has_failed = |&frame: &usize| {
        let (cell, end) = cell_of(frame);
        tape.value(cell, end).and_then(|value| errno_in(value, cell.size)).is_some()
    };
    let mut runs = (0..tape.frames.len()).filter(is_run);
    let frame = runs.clone().rfind(has_failed).or_else(|| runs.next_back())?;
    let (cell, end) = cell_of(frame);
    Some((frame, Term::of(tape, cell, end)))
}

/// The errors that the call sent to its caller by other means than its result, in order.
pub fn carried(names: &Names<'_>) -> Vec<(Subject, Term)> {
    let tape = names.tape;
    let mut errors = Vec::new();
    for frame in tape.frames.iter().filter(|frame| frame.function.name == NETLINK_ACK) {
        let error = Term::of(tape, Cell::register(Register::EDX), frame.steps.start);
        let message = extended_ack(names, frame.steps.start);
        errors.push((frame.steps.start, Subject::NetlinkAck { message }, error));
    }
    let mut has_dump_error = false;
    for (step, ran) in tape.steps.iter().enumerate() {
        let Some(load) = tape.access(step, AccessKind::Load) else { continue };
        if load.size < 4 || errno_in(cut(load.value, 4), 4).is_none() {
            continue;
        }
        let subject = match names.labels.field(ran.index, load.address, 4) {
            // A request's result changes until it is copied to the ring, together with its flags.
            Some(field) if field.name == COMPLETION_RESULT && load.size == 8 => {
                Subject::Completion { user_data: stored(tape, load.address.wrapping_sub(8), step) }
            }
            Some(field)
                if field.name == DUMP_ERROR && !std::mem::replace(&mut has_dump_error, true) =>
            {
                Subject::NetlinkAck { message: None }
            }
            _ => continue,
        };
        errors.push((
            step,
            subject,
            Builder::new(tape).trail(Trail::of(tape, Cell::memory(load.address, 4), step)),
        ));
    }
    errors.sort_by_key(|&(step, ..)| step);
    let failed = errors.into_iter().filter(|(.., error)| error.errno().is_some());
    failed.map(|(_, subject, error)| (subject, error)).collect()
}

/// The text that the kernel gave with an error, when `netlink_ack` began at a step.
fn extended_ack(names: &Names<'_>, step: usize) -> Option<String> {
    let tape = names.tape;
    let address =
        stored(tape, tape.register(Register::RCX, step), step).filter(|&address| address != 0)?;
    let bytes = names.memory.string(address, MAX_MESSAGE).or_else(|| {
        let constant = tape.trace.code(View::default(), address, MAX_MESSAGE);
        Some(constant[..memchr::memchr(0, &constant)?].to_vec())
    })?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The 8 bytes that were last stored at an address before a step.
fn stored(tape: &Tape<'_>, address: u64, step: usize) -> Option<u64> {
    let cell = Cell::memory(address, 8);
    bytes_of(tape.last_store(cell, step)?.1, cell)
}
