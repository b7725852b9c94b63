//! The kernel interfaces that `record`, `stat` and `doctor` share.
