//! Lets long lists grow cheaply. On a short trace, page faults would take a tenth of the time.
#![allow(unsafe_code)]

use super::ROOMY;
use std::mem::MaybeUninit;

const PAGE: usize = 4096;
/// So many items get their pages at once.
const AT_ONCE: usize = ROOMY / 64;

/// Is called before each push.
#[inline]
pub(crate) fn make_room<T>(list: &mut Vec<T>) {
    if list.len().is_multiple_of(AT_ONCE) && !list.is_empty() {
        prepare_next_items(list);
    }
}

/// A list that has become long grows in one step. Each step copies it to new pages, which the kernel
/// must first clear, while pages that stay untouched cost nothing.
#[cold]
fn prepare_next_items<T>(list: &mut Vec<T>) {
    if list.capacity() - list.len() < AT_ONCE {
        list.reserve(ROOMY);
    }
    populate(&mut list.spare_capacity_mut()[..AT_ONCE]);
}

/// Gets the pages of items that are about to be written. One call for many pages costs half of what
/// their faults do. If it fails, those still come.
pub(super) fn populate<T>(items: &mut [MaybeUninit<T>]) {
    #[cfg(target_os = "linux")]
    if size_of_val(items) >= 2 * PAGE {
        let items = items.as_mut_ptr_range();
        let start = items.start.map_addr(|address| address & !(PAGE - 1));
        // SAFETY: this advice changes no byte, and the items lie in each of the pages.
        unsafe {
            libc::madvise(start.cast(), items.end.addr() - start.addr(), libc::MADV_POPULATE_WRITE)
        };
    }
}
