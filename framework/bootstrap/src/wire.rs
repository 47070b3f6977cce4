//! PMI-1's wire format, shared with the launcher: lines of space-separated `key=value` fields.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::{Error, Result};

/// The longest line, in bytes.
pub const MAX_LINE: usize = 4 << 20;

/// A decoder keeps this much room after a longer line.
const USUAL_LINE: usize = 4096;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// One request or reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(String);

impl Message {
    /// Starts the message `cmd=command`.
    pub fn new(command: &str) -> Self {
        Self(format!("cmd={command}"))
    }

    /// Adds a field whose value holds no white space.
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        write!(self.0, " {key}={value}").expect("a String accepts any write");
        self
    }

    /// Adds a field of free text, escaped. This is an extension to PMI-1.
    pub fn with_text(self, key: &str, text: &str) -> Self {
        self.with_bytes(key, text.as_bytes())
    }

    /// As [`with_text`](Self::with_text), for any bytes.
    pub fn with_bytes(self, key: &str, bytes: &[u8]) -> Self {
        self.with(key, percent_encode(bytes, ESCAPED))
    }

    /// The `cmd` field, or nothing.
    pub fn command(&self) -> &str {
        self.get("cmd").unwrap_or_default()
    }

    /// All fields in order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let words = self.0.split_ascii_whitespace();
        words.filter_map(|word| word.split_once('='))
    }

    /// The first field called `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields().find(|field| field.0 == key).map(|f| f.1)
    }

    /// A field added by [`with_text`](Self::with_text); empty if absent.
    pub fn text(&self, key: &str) -> String {
        String::from_utf8_lossy(&unescape(self.get(key).unwrap_or_default())).into_owned()
    }

    /// A field that must be present and well formed.
    pub fn parse<T: FromStr>(&self, key: &str) -> Result<T> {
        let value = self.get(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| {
            let command = self.command();
            Error::Protocol(format!("`{command:.40}` lacks a valid `{key}`"))
        })
    }

    /// Whether a reply reports success. Some servers leave `rc` out when it does.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|rc| rc == "0")
    }
}

impl From<String> for Message {
    fn from(mut line: String) -> Self {
        line.truncate(line.trim_end().len());
        Self(line)
    }
}

/// The message as it is sent, with its newline.
impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0)
    }
}

/// Undoes the escaping of [`Message::with_text`].
pub fn unescape(value: &str) -> Vec<u8> {
    percent_decode_str(value).collect()
}

/// Cuts a byte stream into messages.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    /// How much of `bytes` is known to hold no newline.
    searched: usize,
}

impl Decoder {
    /// Adds received bytes.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Whether everything that was fed has been taken.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The next complete message. Fails once a line exceeds [`MAX_LINE`].
    pub fn next_message(&mut self) -> Result<Option<Message>> {
        let unseen = &self.bytes[self.searched..];
        let newline = unseen.iter().position(|&byte| byte == b'\n');
        self.searched += newline.unwrap_or(unseen.len());
        if self.searched > MAX_LINE {
            return Err(Error::Protocol(format!("a line exceeds {MAX_LINE} bytes")));
        }
        Ok(newline.map(|_| {
            let line = String::from_utf8_lossy(&self.bytes[..self.searched]).into_owned();
            self.bytes.drain(..=std::mem::take(&mut self.searched));
            if self.bytes.is_empty() {
                self.bytes.shrink_to(USUAL_LINE);
            }
            Message(line)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_any_fragmentation() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', ' ', '\n', '%', '=', '\t', 'é', '2', '0', '\0'];
        let mut decoder = Decoder::default();
        for _ in 0..500 {
            let text: String = (0..random.usize(..30))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let sent = Message::new("notice").with_text("text", &text);
            let mut received = None;
            for piece in sent.to_string().as_bytes().chunks(random.usize(1..9)) {
                assert_eq!(received, None);
                decoder.feed(piece);
                received = decoder.next_message().unwrap();
            }
            assert_eq!(received.unwrap().text("text"), text);
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut decoder = Decoder::default();
        decoder.feed(&vec![b'x'; MAX_LINE + 1]);
        assert!(decoder.next_message().is_err());
    }
}
