//! The parts of a condition that are true and had to be, but that nobody would give as a cause.

use super::comparison::{Comparison, Relation};
use super::condition::{Condition, Finding};
use super::tape::Tape;
use super::term::{Shape, Term};
use super::trail::is_kernel;
use crate::why::walk::arithmetic::{Operator, signed};

const PAGE: u64 = 4096;

/// How the names begin, after any underscores, of functions whose tests are about their own data
/// structure: strings, bitmaps, trees, locks and allocators.
const LIBRARY: [&str; 24] = [
    "alloc_frozen_pages",
    "alloc_pages",
    "allocate_slab",
    "bitmap_",
    "find_first_",
    "find_next_",
    "idr_",
    "kmalloc",
    "kmem_cache_",
    "lockref_",
    "mas_",
    "memchr",
    "memcmp",
    "mt_",
    "mtree_",
    "radix_tree_",
    "rb_",
    "strchr",
    "strcmp",
    "strlen",
    "strncmp",
    "strnlen",
    "xa_",
    "xas_",
];

pub fn is_noise(tape: &Tape<'_>, part: &Condition) -> bool {
    if is_in_library(tape, tape.frame_of(part.step)) {
        return true;
    }
    let Finding::Compared(test) = &part.finding else { return false };
    let is_from_library =
        |side: &Term| side.callee(tape).is_some_and(|frame| is_in_library(tape, frame));
    is_routine(tape, test)
        || is_from_library(&test.left)
        || part.is_remote && is_absent_or_present(test)
}

/// Whether a part says no more than what its one value is, which another line may have said.
pub fn only_states_value(part: &Condition) -> bool {
    let Finding::Compared(test) = &part.finding else { return false };
    let is_masked = |layer: &Term| matches!(layer.shape, Shape::Operation(Operator::And, _));
    let is_special = matches!(signed(test.right.value, test.left.size), 0 | -1);
    let is_plain = match test.relation {
        Relation::Equal => true,
        Relation::Unequal => is_special,
        _ => false,
    };
    is_plain && test.right.is_constant() && !test.left.layers().any(is_masked)
}

fn is_in_library(tape: &Tape<'_>, frame: usize) -> bool {
    let name = tape.frames[frame].function.name.trim_start_matches('_');
    LIBRARY.iter().any(|start| name.starts_with(start))
}

/// Whether an object was found or allocated, an id was mapped, a sum fitted, or two pointers are to the
/// same object.
fn is_routine(tape: &Tape<'_>, test: &Comparison) -> bool {
    let (left, right) = (&test.left, &test.right);
    match test.relation {
        Relation::Fits => true,
        // As after `container_of`, where a null pointer has moved too.
        Relation::Unequal if is_pointer(left) && right.is_immediate() && right.value < PAGE => {
            right.value != 0 || !left.operands().is_empty() || left.callee(tape).is_some()
        }
        Relation::Unequal if right.is_constant() && left.callee(tape).is_some() => {
            signed(right.value, left.size) == -1
        }
        Relation::Equal => {
            [left, right].iter().all(|side| is_pointer(side) && side.operands().is_empty())
        }
        _ => false,
    }
}

/// Whether a feature was not asked for, or an object is there. Most calls pass many such tests.
fn is_absent_or_present(test: &Comparison) -> bool {
    let is_against_zero = test.right.is_constant() && test.right.value == 0;
    match test.relation {
        Relation::Equal => is_against_zero,
        Relation::Unequal => is_against_zero && is_pointer(&test.left),
        _ => false,
    }
}

fn is_pointer(term: &Term) -> bool {
    is_kernel(term.value) && term.errno().is_none()
}
