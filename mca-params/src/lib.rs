//! Typed MCA parameters that remember their source.
