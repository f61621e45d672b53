//! Reads JSON Lines logs from where the last read stopped.
