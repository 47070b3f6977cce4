//! Follows each path of a crate, through imports and globs, to the file that defines the name.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::path::Path;

use crate::parse::{Kind, Module};

/// For each pair of places, the names that the first takes from the second.
pub type Edges<'a> = BTreeMap<(&'a Path, &'a Path), BTreeSet<&'a str>>;

/// What a path stands for. A module and a function may share a name, so there can be several.
#[derive(Clone, Copy)]
enum Target<'a> {
    Module(usize),
    Item(usize, &'a str),
}

/// The dependencies between the files of a crate.
pub fn edges(modules: &[Module]) -> Edges<'_> {
    let mut edges = Edges::new();
    let mut resolver = Resolver {
        modules,
        pending: Vec::new(),
    };
    for (index, module) in modules.iter().enumerate() {
        // A trait is used without being mentioned, so private imports count too.
        let imports = module.names.iter().filter_map(|name| match &name.kind {
            Kind::Import(path) if name.is_private && name.name != "*" => Some(path),
            _ => None,
        });
        let has_code = !module.mentions.is_empty();
        for path in module.mentions.iter().chain(imports.filter(|_| has_code)) {
            for target in resolver.path(index, path) {
                if let Target::Item(owner, name) = target
                    && modules[owner].file != module.file
                {
                    let files = (&*module.file, &*modules[owner].file);
                    edges.entry(files).or_default().insert(name);
                }
            }
        }
    }
    edges
}

struct Resolver<'a> {
    modules: &'a [Module],
    /// The lookups in progress, since globs may import each other.
    pending: Vec<(usize, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// Resolves `path` as written in the module `from`. A path into another crate yields nothing.
    fn path(&mut self, from: usize, path: &'a [String]) -> Vec<Target<'a>> {
        let mut targets = vec![Target::Module(from)];
        for (position, segment) in path.iter().enumerate() {
            let Some(scope) = targets.iter().find_map(Target::module) else {
                // The rest names a variant or a method.
                break;
            };
            let module = &self.modules[scope];
            targets = match segment.as_str() {
                "crate" => vec![Target::Module(0)],
                "self" => vec![Target::Module(scope)],
                "super" => module.parent.map(Target::Module).into_iter().collect(),
                name if name.ends_with('!') => self.macros(name.trim_end_matches('!')),
                name => self.name(scope, name, from),
            };
            let is_declared = module.names.iter().any(|name| name.name == *segment);
            if targets.is_empty() && position > 0 && !is_declared {
                targets = self.macros(segment);
                if targets.is_empty() && module.has_generated_items {
                    targets.push(Target::Item(scope, segment));
                }
            }
        }
        targets
    }

    /// Looks `name` up in the module `scope`, as far as the module `from` may see it.
    fn name(&mut self, scope: usize, name: &'a str, from: usize) -> Vec<Target<'a>> {
        let modules = self.modules;
        let is_inside = iter::successors(Some(from), |&at| modules[at].parent).any(|m| m == scope);
        let visible = (modules[scope].names.iter()).filter(|own| is_inside || !own.is_private);
        let is_nested = self.pending.contains(&(scope, name));
        self.pending.push((scope, name));
        let mut targets = Vec::new();
        for own in visible.clone().filter(|own| own.name == name) {
            match &own.kind {
                Kind::Module(child) => targets.push(Target::Module(*child)),
                Kind::Item | Kind::Macro => targets.push(Target::Item(scope, name)),
                Kind::Import(path) if !is_nested => targets.extend(self.path(scope, path)),
                Kind::Import(_) => {}
            }
        }
        if !is_nested && !visible.clone().any(|own| own.name == name) {
            for glob in visible.filter(|own| own.name == "*") {
                if let Kind::Import(path) = &glob.kind
                    && let Some(source) = self.path(scope, path).iter().find_map(Target::module)
                {
                    targets.extend(self.name(source, name, scope));
                }
            }
        }
        self.pending.pop();
        targets
    }

    /// Macros are visible without an import.
    fn macros(&self, name: &'a str) -> Vec<Target<'a>> {
        let defines = |module: &Module| {
            (module.names.iter()).any(|own| own.name == name && matches!(own.kind, Kind::Macro))
        };
        let owners = (0..self.modules.len()).filter(|&index| defines(&self.modules[index]));
        let owners: Vec<_> = owners.map(|index| Target::Item(index, name)).collect();
        // Several files may each have a private macro of this name.
        if owners.len() == 1 {
            owners
        } else {
            Vec::new()
        }
    }
}

impl Target<'_> {
    fn module(&self) -> Option<usize> {
        match self {
            Self::Module(index) => Some(*index),
            Self::Item(..) => None,
        }
    }
}
