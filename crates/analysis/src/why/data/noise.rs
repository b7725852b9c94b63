//! The parts of a condition that are true and had to be, but that nobody would give as a cause.

use super::comparison::{Comparison, Relation};
use super::condition::{Condition, Finding};
use super::tape::Tape;
use super::term::{Shape, Term};
use crate::why::walk::arithmetic::{Operator, signed};

const PAGE: u64 = 4096;

/// How the names begin, after any underscores, of functions whose tests are about their own data
/// structure: strings, bitmaps, trees, references and allocators.
const LIBRARY: [&str; 28] = [
    "alloc_frozen_pages",
    "alloc_pages",
    "allocate_slab",
    "assoc_array_",
    "bitmap_",
    "find_first_",
    "find_next_",
    "idr_",
    "kmalloc",
    "kmem_cache_",
    "legitimize_",
    "lockref_",
    "mas_",
    "memchr",
    "memcmp",
    "mt_",
    "mtree_",
    "radix_tree_",
    "rb_",
    "static_key_",
    "strchr",
    "strcmp",
    "strlen",
    "strncmp",
    "strnlen",
    "try_to_unlazy",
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
    // A switch tests `(1 << value) & cases`.
    let is_one_bit = |term: &Term| matches!(term.shape, Shape::Operation(Operator::ShiftLeft, _));
    let is_masked = |layer: &Term| {
        matches!(layer.shape, Shape::Operation(Operator::And, _))
            && !layer.operands().iter().any(is_one_bit)
    };
    let is_special = matches!(signed(test.right.value, test.left.size), 0 | -1);
    let is_plain = match test.relation {
        Relation::Equal => true,
        Relation::Unequal => is_special,
        _ => false,
    };
    is_plain && test.right.is_constant() && !test.left.layers().any(is_masked)
}

/// Whether a part says only that a pointer is not null.
pub fn only_finds_pointer(part: &Condition) -> bool {
    matches!(&part.finding, Finding::Compared(test) if test.relation == Relation::Unequal && is_absent_or_present(test))
}

pub fn is_in_library(tape: &Tape<'_>, frame: usize) -> bool {
    let name = tape.frames[frame].function.name.trim_start_matches('_');
    LIBRARY.iter().any(|start| name.starts_with(start))
}

/// Whether an object was found or allocated, an id was mapped, a sum fitted, or two pointers are to the
/// same object or in order, as in a loop or a tree.
fn is_routine(tape: &Tape<'_>, test: &Comparison) -> bool {
    let (left, right) = (&test.left, &test.right);
    match test.relation {
        Relation::Fits => true,
        Relation::Less(_) | Relation::AtMost(_) | Relation::Greater(_) | Relation::AtLeast(_) => {
            let is_error_bound = right.is_immediate() && right.value >= PAGE.wrapping_neg();
            is_pointer(left) && (is_error_bound || is_pointer(right) && !right.is_constant())
        }
        // As after `container_of`, where a null pointer has moved too.
        Relation::Unequal if is_pointer(left) && right.is_immediate() && right.value < PAGE => {
            right.value != 0 || !left.operands().is_empty() || left.callee(tape).is_some()
        }
        Relation::Unequal if right.is_constant() && left.callee(tape).is_some() => {
            signed(right.value, left.size) == -1
        }
        Relation::Equal if matches!(left.shape, Shape::Argument(_)) => test.is_between_copies(),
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

pub fn is_pointer(term: &Term) -> bool {
    // Small negative numbers lie above these.
    (0xff00_0000_0000_0000..0xffff_ffff_ff00_0000).contains(&term.value)
}
