//! A software Intel PT unit for QEMU.
