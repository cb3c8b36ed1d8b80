//! What the library does beyond giving the right values: errors, sharing, limits and modes.
