//! The registers and memory of a window, replayed beside its flow.
