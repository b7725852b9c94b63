//! Notes which code and symbols a decoding asks for, so that a pack can keep just those.

use crate::model::{View, is_kernel};
use rustc_hash::FxHashSet;
use std::sync::{Mutex, PoisonError};

#[derive(Default)]
pub(crate) struct AccessLog(Mutex<FxHashSet<Access>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub kind: AccessKind,
    pub view: View,
    pub address: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum AccessKind {
    Bytes,
    Symbol,
}

impl AccessLog {
    pub fn note(&self, kind: AccessKind, view: View, address: u64) {
        let view = if is_kernel(address) { View { space: 0, ..view } } else { view };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(Access {
            kind,
            view,
            address,
        });
    }

    /// In order of view and address.
    pub fn into_sorted(self) -> Vec<Access> {
        let mut all = Vec::from_iter(self.0.into_inner().unwrap_or_else(PoisonError::into_inner));
        all.sort_unstable_by_key(|each| (each.view.version, each.view.space, each.address));
        all
    }
}
