//! Turns rustdoc's JSON for a set of crates into statements that compile only while every public
//! item is still there.
//!
//! `cargo-semver-checks` does not serve, since it counts an alias that is `#[doc(hidden)]` as removed.

use std::collections::BTreeSet;

use serde_json::Value;

/// The traits that a type must go on implementing.
const TRAITS: [&str; 12] = [
    "clone::Clone",
    "cmp::Eq",
    "cmp::Ord",
    "cmp::PartialEq",
    "default::Default",
    "error::Error",
    "fmt::Debug",
    "fmt::Display",
    "hash::Hash",
    "marker::Copy",
    "marker::Send",
    "marker::Sync",
];

/// The statements for `crates`. They call `any()`, which must return whatever type is needed.
pub fn probes(crates: &[Value]) -> BTreeSet<String> {
    let mut walk = Walk {
        crates,
        probes: BTreeSet::new(),
    };
    for docs in crates {
        let root = item(docs, &docs["root"]);
        walk.item(docs, root, root["name"].as_str().unwrap());
    }
    walk.probes
}

/// Null if the item is private or in another crate.
fn item<'a>(docs: &'a Value, id: &Value) -> &'a Value {
    &docs["index"][id.to_string()]
}

fn items<'a>(docs: &'a Value, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
    let ids = ids.as_array().into_iter().flatten();
    ids.map(|id| item(docs, id)).filter(|item| !item.is_null())
}

struct Walk<'a> {
    crates: &'a [Value],
    probes: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    fn item(&mut self, docs: &'a Value, item: &'a Value, path: &str) {
        let (kind, inner) = item["inner"].as_object().unwrap().iter().next().unwrap();
        let probe = match kind.as_str() {
            "function" => {
                let arguments = vec!["any()"; inner["sig"]["inputs"].as_array().unwrap().len()];
                format!("{path}({});", arguments.join(", "))
            }
            "assoc_const" => format!("let _ = {path};"),
            "assoc_type" => return,
            "variant" => format!("if let {path} {{ .. }} = any() {{}}"),
            _ => format!("use {path} as _;"),
        };
        self.probes.insert(probe);

        let shape = &inner["kind"];
        let fields = [
            &shape["plain"]["fields"],
            &shape["struct"]["fields"],
            &shape["tuple"],
        ];
        for field in fields.into_iter().flat_map(|ids| items(docs, ids)) {
            let name = field["name"].as_str().unwrap();
            self.probes.insert(if kind == "variant" {
                format!("if let {path} {{ {name}: _, .. }} = any() {{}}")
            } else {
                // A private field in a pattern is only reported if nothing else is wrong.
                format!("let it = any(); let {path} {{ .. }} = it; let _ = it.{name};")
            });
        }
        self.members(docs, &inner["items"], path);
        self.members(docs, &inner["variants"], path);
        let parameters = inner["generics"]["params"].as_array().into_iter().flatten();
        let is_generic = parameters
            .into_iter()
            .any(|it| it["kind"]["lifetime"].is_null());
        for block in items(docs, &inner["impls"]).map(|block| &block["inner"]["impl"]) {
            let Some(implemented) = block["trait"]["path"].as_str() else {
                self.members(docs, &block["items"], path);
                continue;
            };
            let name = implemented.rsplit("::").next();
            let known = TRAITS.iter().find(|it| it.rsplit("::").next() == name);
            if let Some(known) = known.filter(|_| !is_generic && block["is_negative"] == false) {
                let probe = format!("fn is<T: std::{known}>() {{}} is::<{path}>();");
                self.probes.insert(probe);
            }
        }
    }

    fn members(&mut self, docs: &'a Value, ids: &'a Value, path: &str) {
        for member in items(docs, ids) {
            let import = &member["inner"]["use"];
            if let Some(name) = member["name"].as_str() {
                self.item(docs, member, &format!("{path}::{name}"));
            } else if import["is_glob"] == true {
                let (docs, source) = self
                    .definition(docs, &import["id"])
                    .expect("a foreign glob");
                self.members(docs, &source["inner"]["module"]["items"], path);
                self.members(docs, &source["inner"]["enum"]["variants"], path);
            } else if let Some(name) = import["name"].as_str() {
                let path = format!("{path}::{name}");
                match self.definition(docs, &import["id"]) {
                    Some((docs, source)) => self.item(docs, source, &path),
                    None => drop(self.probes.insert(format!("use {path} as _;"))),
                }
            }
        }
    }

    /// The item that a re-export stands for, if one of the crates defines it.
    fn definition(&self, docs: &'a Value, id: &Value) -> Option<(&'a Value, &'a Value)> {
        if !item(docs, id).is_null() {
            return Some((docs, item(docs, id)));
        }
        let wanted = &docs["paths"][id.to_string()];
        self.crates.iter().find_map(|docs| {
            let mut paths = docs["paths"].as_object().unwrap().iter();
            let (id, _) = paths.find(|(_, it)| {
                it["crate_id"] == 0 && it["path"] == wanted["path"] && it["kind"] == wanted["kind"]
            })?;
            Some((docs, docs["index"].get(id)?))
        })
    }
}
