//! Puts the files of `page/` and a report's data into one HTML document.

use std::io::{self, Write};

use crate::{Pair, Report};

const TEMPLATE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/data.js"),
    include_str!("../page/text.js"),
    include_str!("../page/heatmap.js"),
    include_str!("../page/traffic.js"),
    include_str!("../page/waiting.js"),
    include_str!("../page/sections.js"),
    include_str!("../page/main.js"),
);

impl Report {
    /// Writes the report as a page that needs no other file and no network.
    pub fn write_html(&self, mut to: impl Write) -> io::Result<()> {
        let mut report = self.clone();
        let pairs = pack(std::mem::take(&mut report.pairs), self.ranks.len() as u64);
        // Only `<` can end a script element or change how it is parsed.
        let json = serde_json::to_string(&report)?.replace('<', "\\u003c");
        let mut rest = TEMPLATE;
        for (marker, content) in [
            ("/* STYLE */", STYLE),
            ("/* REPORT */", &json),
            ("/* PAIRS */", &pairs),
            ("/* SCRIPT */", SCRIPT),
        ] {
            let (before, after) = (rest.split_once(marker)).expect("the template has each marker");
            write!(to, "{before}{content}")?;
            rest = after;
        }
        to.write_all(rest.as_bytes())
    }
}

/// Writes the pairs exactly, in 1 to about 10 characters each, for `unpack` in `data.js`.
///
/// A pair is four numbers: its distance from the previous pair in the matrix, its route plus one,
/// its messages and its bytes. It is written as a mask of those that differ from the previous
/// pair's, and then these.
fn pack(mut pairs: Vec<Pair>, ranks: u64) -> String {
    pairs.retain(|pair| u64::from(pair.from.max(pair.to)) < ranks);
    pairs.sort_by_key(|pair| (pair.from, pair.to));
    let mut text = String::new();
    let (mut previous_cell, mut previous) = (0, [0; 4]);
    for pair in pairs {
        let cell = u64::from(pair.from) * ranks + u64::from(pair.to);
        let route = pair.route.map_or(0, |route| u64::from(route) + 1);
        let fields = [cell - previous_cell, route, pair.messages, pair.bytes];
        let changed = (0..fields.len()).filter(|&field| fields[field] != previous[field]);
        push_number(&mut text, changed.clone().map(|field| 1 << field).sum());
        changed.for_each(|field| push_number(&mut text, fields[field]));
        (previous_cell, previous) = (cell, fields);
    }
    text
}

/// Low digits come first, in base 64 from `?` to `~`; the last is from `!` to `;`. None is `<`.
fn push_number(text: &mut String, mut number: u64) {
    while number > u64::from(b';' - b'!') {
        text.push(char::from(b'?' + (number % 64) as u8));
        number /= 64;
    }
    text.push(char::from(b'!' + number as u8));
}
