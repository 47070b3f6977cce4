//! Parameter files in both syntaxes, values of every type, and the settings that `mpirun` forwards.

#![no_main]

use mca_params::{Kind, ParameterFile, Selection, Syntax};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for syntax in [Syntax::Toml, Syntax::Lines] {
        if let Err(error) = ParameterFile::parse(text, syntax, "FILE".as_ref()) {
            assert!(error.to_string().contains("FILE"));
        }
    }
    for kind in [
        Kind::Bool,
        Kind::Integer,
        Kind::Size,
        Kind::Text,
        Kind::List,
    ] {
        if let Ok(value) = kind.parse(text) {
            assert_eq!(kind.parse(&value.to_string()), Ok(value));
        }
    }
    let _ = Selection::parse(text);
    mca_params::fuzz_forwarded(text);
});
