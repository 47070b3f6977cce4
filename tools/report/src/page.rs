//! Puts the files of `page/` and a report's data into one HTML document.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::{Pair, Rank, Report};

const TEMPLATE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("../page/data.js"),
    include_str!("../page/text.js"),
    include_str!("../page/heatmap.js"),
    include_str!("../page/traffic.js"),
    include_str!("../page/waiting.js"),
    include_str!("../page/calls.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/sections.js"),
    include_str!("../page/main.js"),
);

impl Report {
    /// Writes the report as a page that needs no other file and no network.
    pub fn write_html(&self, mut to: impl Write) -> io::Result<()> {
        let mut rest = TEMPLATE;
        let mut skip_to = |marker, to: &mut dyn Write| {
            let before;
            (before, rest) = (rest.split_once(marker)).expect("the template has each marker");
            to.write_all(before.as_bytes())
        };
        skip_to("/* STYLE */", &mut to)?;
        to.write_all(STYLE.as_bytes())?;
        skip_to("/* REPORT */", &mut to)?;
        write_data(&mut to, &self.without_ranks_and_pairs())?;
        skip_to("/* RANKS */", &mut to)?;
        self.ranks
            .iter()
            .try_for_each(|rank| write_rank(&mut to, rank))?;
        skip_to("/* PAIRS */", &mut to)?;
        to.write_all(pack(&self.pairs, self.ranks.len() as u64).as_bytes())?;
        skip_to("/* SCRIPT */", &mut to)?;
        write!(to, "{SCRIPT}{rest}")
    }

    fn without_ranks_and_pairs(&self) -> Self {
        Self {
            ranks: Vec::new(),
            pairs: Vec::new(),
            trunkline: self.trunkline.clone(),
            programs: self.programs.clone(),
            failure: self.failure.clone(),
            stuck: self.stuck.clone(),
            routes: self.routes.clone(),
            sizes: self.sizes.clone(),
            events: self.events.clone(),
            parameters: self.parameters.clone(),
            advice: self.advice.clone(),
            profile: self.profile.clone(),
            ..*self
        }
    }
}

/// Writes a line of JSON without `<`, which alone can end a script element or change its parsing.
fn write_data(mut to: impl Write, data: &impl Serialize) -> io::Result<()> {
    writeln!(
        to,
        "{}",
        serde_json::to_string(data)?.replace('<', "\\u003c")
    )
}

/// Leaves out the fields' names, which `readRank` in `data.js` puts back.
fn write_rank(to: impl Write, rank: &Rank) -> io::Result<()> {
    let times = [rank.seconds, rank.waiting_seconds];
    let volumes = [rank.to_other_worlds, rank.unlisted].map(|it| [it.messages, it.bytes]);
    write_data(
        to,
        &(
            rank.world,
            rank.rank,
            &rank.host,
            rank.measured,
            times,
            volumes,
        ),
    )
}

/// Writes the pairs exactly, in 1 to about 10 characters each, for `unpack` in `data.js`.
///
/// A pair is four numbers: its distance from the previous pair in the matrix, its route plus one,
/// its messages and its bytes. It is written as a mask of those that differ from the previous
/// pair's, and then these.
fn pack(pairs: &[Pair], ranks: u64) -> String {
    let mut pairs = Cow::from(pairs);
    if !pairs.is_sorted_by_key(|pair| (pair.from, pair.to)) {
        pairs.to_mut().sort_by_key(|pair| (pair.from, pair.to));
    }
    let mut text = String::new();
    let (mut previous_cell, mut previous) = (0, [0; 4]);
    for pair in pairs
        .iter()
        .filter(|it| u64::from(it.from.max(it.to)) < ranks)
    {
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
