//! An emulated guest that has a software Intel PT unit.
