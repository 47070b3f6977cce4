//! Reads a file that a person saved, whatever its encoding and line endings, as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;

/// The largest file that [`read_text`] accepts.
pub const MAX_FILE_BYTES: u64 = 4 << 20;

/// Reads a file as UTF-8, or as UTF-16 if it begins with that byte-order mark, with every line
/// ending turned into `\n`. Undecodable bytes become U+FFFD, so that a comment may hold them.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let error = |reason: String| Error::File {
        path: path.to_owned(),
        reason,
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(cause.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(error(format!("it is larger than the limit of {limit} MiB")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(error(
            "it holds NUL bytes; save it as UTF-8 text".to_owned(),
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
