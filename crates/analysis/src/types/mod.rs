//! The kernel's types, and what they say about an address or a number.
