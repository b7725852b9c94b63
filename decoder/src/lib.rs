//! Decodes Intel PT recordings.
