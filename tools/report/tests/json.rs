//! The JSON format's promise. `version-1.json` stands for files that users hold: never edit it.

use serde_json::Value;
use trunkline_report::Report;

const SAMPLE: &str = include_str!("version-1.json");

/// Asserts that `new` has all that `old` has. Its objects may have more.
fn assert_kept(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, value) in old {
                let path = format!("{path}.{name}");
                assert_kept(value, new.get(name).expect(&path), &path);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (old.iter().zip(new)).for_each(|(old, new)| assert_kept(old, new, path));
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn version_1_is_read_and_written_whole() {
    let report: Report = serde_json::from_str(SAMPLE).unwrap();
    let mut written = Vec::new();
    report.write_json(&mut written).unwrap();
    let old = serde_json::from_str(SAMPLE).unwrap();
    assert_kept(&old, &serde_json::from_slice(&written).unwrap(), "report");
}

#[test]
fn fields_of_later_releases_are_passed_over() {
    let later = SAMPLE.replace('{', r#"{"added": [1],"#);
    assert_eq!(
        serde_json::from_str::<Report>(&later).unwrap(),
        serde_json::from_str::<Report>(SAMPLE).unwrap()
    );
}
