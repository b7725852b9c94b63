//! A window with values as a target for gdb.
