//! Records and counts system calls on a running kernel.
