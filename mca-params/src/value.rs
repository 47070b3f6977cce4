//! The types of parameters, and how text becomes each.

use std::fmt;

/// A parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `true`, `yes`, `on`, `enabled`, their opposites, or an integer.
    Bool,
    /// A signed number: decimal, `0x` hexadecimal or `0` octal, with an optional `k`, `m` or `g`.
    Integer,
    /// A number of bytes, written like an integer but never negative.
    Size,
    /// Any text.
    Text,
    /// Comma-separated items. A leading `^` stays on the first; see [`crate::Selection`].
    List,
}

/// A parameter's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// See [`Kind::Bool`].
    Bool(bool),
    /// See [`Kind::Integer`].
    Integer(i64),
    /// See [`Kind::Size`].
    Size(u64),
    /// See [`Kind::Text`].
    Text(String),
    /// See [`Kind::List`].
    List(Vec<String>),
}

impl Kind {
    /// Reads `text` as this type. The error says what was expected.
    pub fn parse(self, text: &str) -> Result<Value, &'static str> {
        let text = text.trim();
        match self {
            Self::Bool => (parse_bool(text).map(Value::Bool))
                .ok_or("expected true or false (or yes, no, on, off, 1, 0)"),
            Self::Integer => (parse_number(text).map(Value::Integer))
                .ok_or("expected a whole number that fits 64 bits, such as 100, -1, 0x40 or 8k"),
            Self::Size => (parse_number(text).map(Value::Size))
                .ok_or("expected a whole number of bytes, such as 4096, 64k, 8m or 1g"),
            Self::Text => Ok(Value::Text(text.to_owned())),
            Self::List => Ok(Value::List(split_list(text))),
        }
    }
}

pub(crate) fn split_list(text: &str) -> Vec<String> {
    let items = text.split(',').map(str::trim);
    items
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

fn parse_bool(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "enabled" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "disabled" => Some(false),
        number => parse_number::<i64>(number).map(|number| number != 0),
    }
}

fn parse_number<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let text = text.to_ascii_lowercase();
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(&text)),
    };
    let (radix, text) = match text.as_bytes() {
        [b'0', b'x', ..] => (16, &text[2..]),
        [b'0', b'0'..=b'9', ..] => (8, text),
        _ => (10, text),
    };
    let digits = text.find(|c: char| !c.is_digit(radix));
    let (digits, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let shift = match suffix.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?) << shift;
    T::try_from(sign * magnitude).ok()
}

impl Value {
    /// The value, if it is a [`Kind::Bool`].
    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            _ => None,
        }
    }

    /// The value, if it is a [`Kind::Integer`].
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(*value),
            _ => None,
        }
    }

    /// The value, if it is a [`Kind::Size`].
    pub fn as_size(&self) -> Option<u64> {
        match self {
            Self::Size(value) => Some(*value),
            _ => None,
        }
    }

    /// The value, if it is a [`Kind::Text`].
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(value) => Some(value),
            _ => None,
        }
    }

    /// The items, if it is a [`Kind::List`].
    pub fn as_list(&self) -> Option<&[String]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bool => "bool",
            Self::Integer => "integer",
            Self::Size => "size",
            Self::Text => "text",
            Self::List => "list",
        })
    }
}

/// The canonical text, which [`Kind::parse`] reads back: numbers are plain decimal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Size(value) => value.fmt(f),
            Self::Text(value) => f.pad(value),
            Self::List(items) => f.pad(&items.join(",")),
        }
    }
}
