//! Values, files and unknown names, through the public interface.

use std::fs;
use std::path::Path;

use mca_params::{
    Declaration, Kind, Launch, ParameterFile, Registry, Selection, Source, Syntax, Value,
};

fn pairs(file: &ParameterFile) -> Vec<(&str, &str)> {
    let mut pairs: Vec<_> = (file.settings.iter())
        .map(|s| (&*s.name, &*s.value))
        .collect();
    pairs.sort_unstable();
    pairs
}

fn parse_error(text: &str, syntax: Syntax) -> String {
    ParameterFile::parse(text, syntax, Path::new("f"))
        .unwrap_err()
        .to_string()
}

#[test]
fn numbers_take_radixes_and_suffixes_but_no_junk() {
    for (text, size) in [
        ("0", 0),
        ("010", 8),
        ("0x1B", 27),
        ("4K", 4096),
        (" 2 MiB", 2 << 20),
    ] {
        assert_eq!(Kind::Size.parse(text), Ok(Value::Size(size)), "{text}");
    }
    for text in [
        "",
        "k",
        "1.5m",
        "-1",
        "09",
        "lots",
        "1kk",
        "--1",
        "99999999999999g",
    ] {
        assert!(Kind::Size.parse(text).is_err(), "{text}");
    }
    assert_eq!(Kind::Integer.parse("-2k"), Ok(Value::Integer(-2048)));
    assert_eq!(Kind::Bool.parse("Yes"), Ok(Value::Bool(true)));
    assert_eq!(Kind::Bool.parse("0"), Ok(Value::Bool(false)));
    assert!(Kind::Bool.parse("maybe").is_err());
}

#[test]
fn selections_include_or_exclude() {
    let included = Selection::parse("self, vader").unwrap();
    assert!(included.requires("sm") && !included.allows("tcp"));
    let excluded = Selection::parse("^tcp,vader").unwrap();
    assert!(excluded.allows("self") && !excluded.allows("sm") && !excluded.requires("self"));
    assert_eq!(Selection::parse(""), Ok(Selection::All));
    assert!(Selection::parse("self,^tcp").is_err());
}

#[test]
fn aliases_set_a_parameter_and_errors_name_value_and_source() {
    let mut registry = Registry::isolated([("btl_vader_limit", "1k"), ("old", "7"), ("bad", "x")]);
    assert_eq!(registry.size("btl_sm_limit", "0", "").unwrap(), 1024);
    let renamed = Declaration {
        aliases: &["old"],
        ..Declaration::new("new", Kind::Integer, "0", "")
    };
    assert_eq!(registry.register(renamed).unwrap(), Value::Integer(7));
    assert_eq!(registry.register(renamed).unwrap(), Value::Integer(7));
    assert!(registry.boolean("new", "0", "").is_err());
    let error = registry.integer("bad", "0", "").unwrap_err().to_string();
    assert!(error.contains("bad = \"x\" (from the program)"), "{error}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let directory = tempfile::tempdir().unwrap();
    let lines = "# caf\u{e9}\n\tbtl\t= 'self,tcp'  # two\nbtl_tcp_limit=4096 # bytes";
    let options = "--mca btl self,tcp -mca btl_tcp_limit \"4096\" # both";
    let toml = "btl = ['self', 'tcp']\n[btl_tcp]\nlimit = 0x1000";
    for (name, text) in [("a.conf", lines), ("b.conf", options), ("c.toml", toml)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes().to_vec(), windows.into_bytes(), utf16] {
            let path = directory.path().join(name);
            fs::write(&path, bytes).unwrap();
            let file = ParameterFile::read(&path).unwrap();
            assert_eq!(
                pairs(&file),
                [("btl", "self,tcp"), ("btl_tcp_limit", "4096")]
            );
        }
    }
}

#[test]
fn malformed_and_oversized_files_give_line_and_cause() {
    assert!(parse_error("a = 1\nbtl self", Syntax::Lines).starts_with("f:2: expected"));
    assert!(parse_error("a = \"1", Syntax::Lines).contains("quote"));
    assert!(parse_error("--mca btl", Syntax::Lines).contains("--mca name value"));
    assert!(parse_error("\n\nbtl = self", Syntax::Toml).starts_with("f:3: not valid TOML"));
    assert!(parse_error("a\u{a0}= 1", Syntax::Toml).contains("plain space"));
    assert!(parse_error(&"a=1\n".repeat(10_001), Syntax::Lines).contains("limit"));
    assert!(parse_error(&format!("{}b = 1", "a.".repeat(20)), Syntax::Toml).contains("limit"));
    assert!(parse_error(&format!("a = {}", "[".repeat(100_000)), Syntax::Toml).starts_with("f:1"));
    let endless = ParameterFile::read(Path::new("/dev/zero")).unwrap_err();
    assert!(endless.to_string().contains("limit"));
}

#[test]
fn the_command_line_beats_tune_files_which_beat_the_prefix() {
    let prefix = tempfile::tempdir().unwrap();
    let tune = prefix.path().join("tune.conf");
    fs::create_dir(prefix.path().join("etc")).unwrap();
    fs::write(
        prefix.path().join("etc/mca-params.toml"),
        "a = 3\nb = 3\nc = 3",
    )
    .unwrap();
    fs::write(&tune, "a = 2\nb = 9\n--mca b 2 -x COLOUR=red").unwrap();
    let launch = Launch::new([("a", "1")], std::slice::from_ref(&tune)).unwrap();
    let mut registry = launch.registry(Some(prefix.path())).unwrap();
    let values = ["a", "b", "c", "d"].map(|name| registry.integer(name, "4", "").unwrap());
    assert_eq!(values, [1, 2, 3, 4]);
    assert_eq!(
        registry.get("b").unwrap().source,
        Source::Tune {
            path: tune,
            line: 3
        }
    );
    assert_eq!(
        launch.exports(),
        [("COLOUR".to_owned(), Some("red".to_owned()))]
    );
    assert!(Launch::new([("a", "1"), ("a", "2")], &[]).is_err());
}

#[test]
fn only_mistakes_are_reported_as_unknown() {
    let nearest = |name: &str| {
        let mut registry = Registry::isolated([(name, "1")]);
        for real in [
            "btl",
            "btl_tcp_if_include",
            "btl_tcp_latency_eth0",
            "btl_base_verbose",
        ] {
            registry.text(real, "", "").unwrap();
        }
        registry
            .unknown()
            .pop()
            .map(|unknown| unknown.nearest.unwrap())
    };
    for typo in [
        "btl_tcp_include",
        "btl_tpc_if_include",
        "BTL_TCP_IF_INCLUDE",
    ] {
        assert_eq!(
            nearest(typo).as_deref(),
            Some("btl_tcp_if_include"),
            "{typo}"
        );
    }
    assert_eq!(
        nearest("btl_base_verbos").as_deref(),
        Some("btl_base_verbose")
    );
    let silent = "btl plm_rsh_agent rmaps_base_oversubscribe coll_hcoll_enable btl_tcp_links \
                  btl_sctp_if_include btl_vader_single_copy_mechanism btl_tcp_latency_eth1";
    for name in silent.split(' ') {
        assert_eq!(nearest(name), None, "{name}");
    }
}
