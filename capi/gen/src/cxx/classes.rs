//! The classes, symbols and constants of one library, from `table/cxx.txt`.

use anyhow::{Context, Result};

use crate::Abi;

/// A class, as its row gives it.
pub struct Class {
    pub name: String,
    /// Its base class, or else the kind of its handle.
    parent: String,
    methods: Vec<String>,
}

/// The rows of one library.
#[derive(Default)]
pub struct Classes {
    pub all: Vec<Class>,
    /// Each symbol, with its method.
    pub symbols: Vec<(String, String)>,
    /// Each constant's name in C++, with that in C.
    pub renamed: Vec<(String, String)>,
}

impl Classes {
    pub fn load(abi: Abi) -> Result<Self> {
        let own = format!("[{abi:?}]").to_lowercase();
        let (mut classes, mut applies) = (Self::default(), false);
        for row in crate::rows::rows(include_str!("../../../table/cxx.txt")) {
            if row.starts_with('[') {
                applies = row == "[both]" || row == own;
            } else if applies {
                (classes.add(&row)).with_context(|| format!("cxx.txt: {row}"))?;
            }
        }
        Ok(classes)
    }

    fn add(&mut self, row: &str) -> Option<()> {
        if let Some((name, value)) = row.split_once(" = ") {
            let list = match value.starts_with("MPI_") {
                true => &mut self.renamed,
                false => &mut self.symbols,
            };
            list.push((name.to_owned(), value.to_owned()));
            return Some(());
        }
        let (name, rest) = row.split_once('(')?;
        let (parent, methods) = rest.split_once("):")?;
        self.all.push(Class {
            name: name.to_owned(),
            parent: parent.to_owned(),
            methods: methods.split_whitespace().map(str::to_owned).collect(),
        });
        Some(())
    }

    pub fn find(&self, name: &str) -> Option<&Class> {
        self.all.iter().find(|class| class.name == name)
    }

    pub fn base(&self, class: &Class) -> Option<&Class> {
        self.find(&class.parent)
    }

    /// The kind of the handle that the objects of `class` wrap.
    pub fn kind<'a>(&'a self, class: &'a Class) -> &'a str {
        (self.base(class)).map_or(&class.parent, |base| self.kind(base))
    }

    /// The virtual methods of `class` in order, from its two destructors on.
    pub fn methods<'a>(&'a self, class: &'a Class) -> Vec<&'a str> {
        let mut methods = match self.base(class) {
            Some(base) => self.methods(base),
            None => vec!["do_nothing", "delete_object"],
        };
        methods.extend(class.methods.iter().map(String::as_str));
        methods
    }
}
