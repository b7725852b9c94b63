//! Call trees, causes of failure, differences and profiles from decoded system calls.
