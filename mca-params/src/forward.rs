//! The text in which a launcher hands its settings to ranks, without losing their sources.
//!
//! `Launch::forwarded` encodes it as shell words, and `Registry::load` decodes it in each rank.

use crate::{Error, Setting, Source};

/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_FORWARD_BYTES: usize = 120 << 10;

pub(crate) fn encode(settings: &[Setting]) -> Result<String, Error> {
    let words: Vec<String> = settings.iter().flat_map(encode_one).collect();
    let text = shlex::try_join(words.iter().map(String::as_str))
        .map_err(|cause| Error::Forward(cause.to_string()))?;
    if text.len() > MAX_FORWARD_BYTES {
        return Err(Error::Forward(format!(
            "the settings take {} bytes and the limit is {MAX_FORWARD_BYTES}; \
             move some to ~/.trunkline/mca-params.toml",
            text.len()
        )));
    }
    Ok(text)
}

/// Name, value, then the source as a tag and a place; the tag of a tune file is the line.
fn encode_one(setting: &Setting) -> [String; 4] {
    let (tag, place) = match &setting.source {
        Source::Environment(variable) => ("env".to_owned(), variable.clone()),
        Source::Tune { path, line } => (line.to_string(), path.display().to_string()),
        _ => ("mca".to_owned(), String::new()),
    };
    [setting.name.clone(), setting.value.clone(), tag, place]
}

pub(crate) fn decode(text: &str) -> Result<Vec<Setting>, Error> {
    let decode_one = |words: &[String]| {
        let [name, value, tag, place] = words else {
            return None;
        };
        let source = match tag.as_str() {
            "mca" => Source::CommandLine,
            "env" => Source::Environment(place.clone()),
            line => Source::Tune {
                path: place.into(),
                line: line.parse().ok()?,
            },
        };
        Some(Setting::new(name, value, source))
    };
    shlex::split(text)
        .and_then(|words| words.chunks(4).map(decode_one).collect())
        .ok_or_else(|| Error::Forward("not as mpirun wrote it; unset this variable".to_owned()))
}

/// Whatever reads as forwarded settings must be forwarded unchanged.
#[cfg(fuzzing)]
pub fn fuzz_forwarded(text: &str) {
    let settings = decode(text).unwrap_or_default();
    if let Ok(written) = encode(&settings) {
        assert_eq!(decode(&written).unwrap(), settings);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarding_keeps_awkward_values_and_every_source() {
        let tune = Source::Tune {
            path: "my dir/it's.conf".into(),
            line: 7,
        };
        let settings = vec![
            Setting::new(
                "a",
                "two  words \"quoted\" $HOME #\n^x\\ é",
                Source::CommandLine,
            ),
            Setting::new("b", "", Source::Environment("OMPI_MCA_b".into())),
            Setting::new("c", "1", tune),
        ];
        assert_eq!(decode(&encode(&settings).unwrap()).unwrap(), settings);
        assert!(decode("a b mca").is_err());
    }
}
