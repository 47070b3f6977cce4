//! Parameters and their kinds, from `table/kinds.txt`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

/// What the binding does with a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Converts it and passes the value.
    In,
    /// Passes it unconverted.
    Opaque,
    /// Stores one of the implementation's results in it.
    Out,
    /// Lets the implementation read and write through it.
    InOut,
}

/// Whether a parameter is an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A single value.
    Scalar,
    /// An array whose length only the implementation knows.
    Array,
    /// An array whose length is the named parameter.
    ArrayOf(String),
}

/// One parameter of a C function.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The standard's name for it.
    pub name: String,
    /// Its kind.
    pub kind: String,
    /// What the binding does with it.
    pub mode: Mode,
    /// Whether it is an array.
    pub shape: Shape,
    /// The C type of one value, in the ordinary and in the large-count variant.
    c_types: [String; 2],
}

impl Parameter {
    /// The C type of one value.
    pub fn c_type(&self, large: bool) -> &str {
        &self.c_types[usize::from(large)]
    }

    /// Whether the large-count variant changes its type.
    pub fn grows(&self) -> bool {
        self.c_type(false) != self.c_type(true)
    }

    /// Whether C passes the address of the kind's value rather than the value.
    pub fn is_indirect(&self) -> bool {
        self.shape != Shape::Scalar || matches!(self.mode, Mode::Out | Mode::InOut)
    }

    /// Whether its values are handles of MPI objects.
    pub fn is_handle(&self) -> bool {
        HANDLES.contains(&self.kind.as_str())
    }

    /// Its declaration in a C prototype.
    pub fn declaration(&self, large: bool) -> String {
        let (c_type, name) = (self.c_type(large), &self.name);
        if let Some((element, bounds)) = c_type.split_once('[') {
            return format!("{element} {name}[{bounds}");
        }
        match (self.shape == Shape::Scalar, self.mode) {
            (true, Mode::In | Mode::Opaque) if c_type.ends_with('*') => format!("{c_type}{name}"),
            (true, Mode::In | Mode::Opaque) => format!("{c_type} {name}"),
            (true, Mode::Out | Mode::InOut) => format!("{c_type} *{name}"),
            (false, Mode::In | Mode::Opaque) => format!("const {c_type} {name}[]"),
            (false, Mode::Out | Mode::InOut) => format!("{c_type} {name}[]"),
        }
    }
}

/// The kinds that are handles of MPI objects.
pub const HANDLES: [&str; 11] = [
    "comm",
    "datatype",
    "errhandler",
    "file",
    "group",
    "info",
    "message",
    "op",
    "request",
    "session",
    "win",
];

/// One argument of an implementation, and the C parameters that it is made from.
#[derive(Clone, Debug)]
pub struct Argument {
    /// Its kind.
    pub kind: String,
    /// One parameter, or several if the kind is a group.
    pub parameters: Vec<Parameter>,
}

enum Kind {
    Single([String; 2]),
    Group(Vec<Parameter>),
}

/// All kinds, by name.
pub struct Kinds(HashMap<String, Kind>);

impl Kinds {
    pub(crate) fn load() -> Result<Kinds> {
        let mut kinds = Kinds(HashMap::new());
        for row in crate::rows::rows(include_str!("../../table/kinds.txt")) {
            kinds
                .define(&row)
                .with_context(|| format!("kinds.txt: {row}"))?;
        }
        Ok(kinds)
    }

    fn define(&mut self, row: &str) -> Result<()> {
        let (name, definition) = row.split_once(" = ").context("expected `kind = ...`")?;
        let kind = if let Some(list) = definition.strip_prefix('(') {
            let members = self.arguments(list.trim_end_matches(')'))?;
            Kind::Group(
                members
                    .into_iter()
                    .flat_map(|member| member.parameters)
                    .collect(),
            )
        } else {
            let (small, large) = definition
                .split_once(" | ")
                .unwrap_or((definition, definition));
            Kind::Single([small.to_owned(), large.to_owned()])
        };
        ensure!(
            self.0.insert(name.to_owned(), kind).is_none(),
            "defined twice"
        );
        Ok(())
    }

    /// Parses a comma-separated list of arguments.
    pub(crate) fn arguments(&self, list: &str) -> Result<Vec<Argument>> {
        let items = list
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        items.map(|item| self.argument(item)).collect()
    }

    /// Parses `[names:] [mode] kind[[length]]`.
    pub(crate) fn argument(&self, text: &str) -> Result<Argument> {
        let (names, rest) = text.split_once(": ").unwrap_or(("", text));
        let (mode, rest) = match rest.split_once(' ') {
            None => (Mode::In, rest),
            Some(("opaque", rest)) => (Mode::Opaque, rest),
            Some(("out", rest)) => (Mode::Out, rest),
            Some(("inout", rest)) => (Mode::InOut, rest),
            Some((word, _)) => bail!("`{word}` is none of opaque, out and inout"),
        };
        let (kind, shape) = match rest.trim_end_matches(']').split_once('[') {
            None => (rest, Shape::Scalar),
            Some((kind, "")) => (kind, Shape::Array),
            Some((kind, length)) => (kind, Shape::ArrayOf(length.to_owned())),
        };
        let mut parameters = match self.0.get(kind) {
            None => bail!("the kind `{kind}` is not in kinds.txt"),
            Some(Kind::Group(members)) => members.clone(),
            Some(Kind::Single(c_types)) => vec![Parameter {
                name: kind.to_owned(),
                kind: kind.to_owned(),
                mode,
                shape,
                c_types: c_types.clone(),
            }],
        };
        if !names.is_empty() {
            let (names, wanted): (Vec<_>, _) = (names.split(' ').collect(), parameters.len());
            ensure!(names.len() == wanted, "`{kind}` takes {wanted} names");
            for (parameter, name) in parameters.iter_mut().zip(names) {
                parameter.name = name.to_owned();
            }
        }
        Ok(Argument {
            kind: kind.to_owned(),
            parameters,
        })
    }
}
