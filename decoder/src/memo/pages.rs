//! Lets long lists grow cheaply. On a short trace, page faults would take a tenth of the time.
#![allow(unsafe_code)]

use super::ROOMY;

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
    #[cfg(target_os = "linux")]
    {
        // One call for many pages costs half of what their faults do. If it fails, those still come.
        let items = list.spare_capacity_mut()[..AT_ONCE].as_mut_ptr_range();
        let start = items.start.map_addr(|address| address & !0xfff);
        // SAFETY: this advice changes no byte, and the list lies in each of the pages.
        unsafe {
            libc::madvise(start.cast(), items.end.addr() - start.addr(), libc::MADV_POPULATE_WRITE)
        };
    }
}
