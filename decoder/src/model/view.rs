//! Which code an address stands for. That depends on the time, the process and the CPU's mode.

/// One unchanging state of the code: the same address means the same instruction within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    /// How many changes the kernel's text has had.
    pub(crate) version: u32,
    /// Which user address space.
    pub(crate) space: u32,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    #[default]
    Bits64,
    Bits32,
    Bits16,
}

impl View {
    /// 64, 32 or 16.
    pub fn bitness(self) -> u32 {
        64 >> self.mode as u32
    }

    /// The part of the view that belongs in a cache's key for an address. It is 0 in the kernel, so
    /// that all processes share those entries. The version is left out: a new one empties the cache.
    #[inline]
    pub(crate) fn tag(self, address: u64) -> u32 {
        if is_kernel(address) { 0 } else { self.user_tag() }
    }

    /// The tag of all user code, which is never 0.
    #[inline]
    pub(crate) fn user_tag(self) -> u32 {
        self.space << 2 | (self.mode as u32 + 1)
    }

    /// Whether code with a tag is that of a view with this [`Self::user_tag`].
    #[inline(always)]
    pub(crate) fn is_seen(tag: u32, user_tag: u32) -> bool {
        tag == 0 || tag == user_tag
    }
}

#[inline]
pub(crate) fn is_kernel(address: u64) -> bool {
    (address as i64) < 0
}
