//! What a traced program can use to relate its own log to a recording.
