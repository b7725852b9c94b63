//! Debug info and source files for the stock kernel.
