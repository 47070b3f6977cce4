//! How a rank talks to its launcher.
