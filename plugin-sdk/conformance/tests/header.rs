//! Keeps the C header in step with the SDK. Set `UPDATE_HEADER=1` to write it afresh.

use cbindgen::{Builder, Config, DocumentationStyle, ItemType, Language, Style};
use std::path::Path;
use std::{env, fs};

const PREAMBLE: &str = "\
/* Trunkline's plugin ABI; docs/plugins.md is the guide.
 *
 * Generated from plugin-sdk/src/abi by
 * `UPDATE_HEADER=1 cargo test -p trunkline-conformance --test header`.
 * In the comments, constants lack their TL_ prefix and types their Tl. */";

const ENTRY: &str = r#"
// What every plugin exports. Both tables live as long as the process.
#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default")))
const TlComponentTable *trunkline_plugin(const TlHostTable *host);

// Lends a string literal.
#define TL_TEXT(literal) ((TlBytes){(const uint8_t *)"" literal, sizeof(literal) - 1})

#endif"#;

const GUARD: &str = "TRUNKLINE_PLUGIN_H";
const TABLES: &[&str] = &[
    "ComponentTable",
    "OneSidedTable",
    "PackingTable",
    "RdmaTable",
    "RegionTable",
    "TaggedTable",
    "TaggedLimitsTable",
    "WithdrawalTable",
    "DescriptionTable",
    "PipelineTable",
];

fn generate(sdk: &Path) -> String {
    let mut config = Config {
        language: Language::C,
        style: Style::Type,
        documentation_style: DocumentationStyle::C99,
        usize_is_size_t: true,
        no_includes: true,
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"]
            .map(String::from)
            .into(),
        header: Some(format!("{PREAMBLE}\n\n#ifndef {GUARD}\n#define {GUARD}")),
        trailer: Some(ENTRY.trim_start().into()),
        ..Config::default()
    };
    config.export.prefix = Some("Tl".into());
    config.export.include = TABLES.iter().map(|&name| name.into()).collect();
    config.export.item_types = vec![ItemType::Constants, ItemType::Structs, ItemType::Typedefs];
    let builder = Builder::new().with_config(config);
    let bindings = builder.with_src(sdk.join("src/abi/mod.rs")).generate();
    let mut text = Vec::new();
    bindings.unwrap().write(&mut text);
    String::from_utf8(text)
        .unwrap()
        .replace("#define Tl", "#define TL_")
        .replace("TL_Header_LEN", "TL_HEADER_LEN")
        .replace("[`", "`")
        .replace("`]", "`")
}

#[test]
fn the_header_is_current() {
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (path, generated) = (sdk.join("include/trunkline/plugin.h"), generate(sdk));
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == generated,
        "plugin.h is out of date; run this test with UPDATE_HEADER=1"
    );
}
