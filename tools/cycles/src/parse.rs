//! Reads a crate's source into a list of [`Module`]s, starting at its root file.
//!
//! Code for tests and fuzzing is left out. What a function imports or defines counts for its module.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, Lit, Meta, Token, UseTree, Visibility};

/// A path such as `crate::a::B`, in segments.
pub type Segments = Vec<String>;

/// A module, which is known by its index in the crate's list. The root is the first.
#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub parent: Option<usize>,
    pub names: Vec<Name>,
    /// The paths in its code, without those in `use` items.
    pub mentions: HashSet<Segments>,
    /// Whether it calls a macro outside functions, which may define any name.
    pub has_generated_items: bool,
}

/// A name that a module defines or imports. A glob import is called `*`.
pub struct Name {
    pub name: String,
    pub is_private: bool,
    pub kind: Kind,
}

pub enum Kind {
    Module(usize),
    Import(Segments),
    Macro,
    Item,
}

/// Reads the crate whose root is the file `root`.
pub fn read_crate(root: &Path) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    let folder = root.parent().context("the root is not a file")?;
    read_module(&mut modules, None, root, folder, &read_file(root)?)?;
    Ok(modules)
}

fn read_file(file: &Path) -> Result<Vec<Item>> {
    let context = || format!("cannot read {}", file.display());
    let text = fs::read_to_string(file).with_context(context)?;
    let parsed = syn::parse_file(&text).with_context(context)?;
    Ok(match is_for_tests(&parsed.attrs) {
        true => Vec::new(),
        false => parsed.items,
    })
}

/// Adds the module that consists of `items`, and its children, whose files are in `folder`.
fn read_module(
    modules: &mut Vec<Module>,
    parent: Option<usize>,
    file: &Path,
    folder: &Path,
    items: &[Item],
) -> Result<usize> {
    let mut reader = Reader::default();
    (reader.module.file, reader.module.parent) = (file.to_owned(), parent);
    for item in items {
        reader.locals.clear();
        reader.visit_item(item);
    }
    let index = modules.len();
    modules.push(reader.module);
    for item in items {
        let Item::Mod(child) = item else { continue };
        if is_for_tests(&child.attrs) {
            continue;
        }
        let folder = folder.join(child.ident.to_string());
        let child_index = if let Some((_, items)) = &child.content {
            read_module(modules, Some(index), file, &folder, items)?
        } else {
            let file = match path_attribute(&child.attrs) {
                Some(path) => file.with_file_name(path),
                None if folder.join("mod.rs").exists() => folder.join("mod.rs"),
                None => folder.with_extension("rs"),
            };
            read_module(modules, Some(index), &file, &folder, &read_file(&file)?)?
        };
        modules[index].define(&child.ident, &child.vis, Kind::Module(child_index));
    }
    Ok(index)
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|a| a.path().is_ident("path"))?;
    if let Expr::Lit(value) = &attribute.meta.require_name_value().ok()?.value
        && let Lit::Str(path) = &value.lit
    {
        return Some(path.value());
    }
    None
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    fn needs_tests(condition: &Meta) -> bool {
        let Meta::List(list) = condition else {
            return condition.path().is_ident("test") || condition.path().is_ident("fuzzing");
        };
        let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        match (list.path.get_ident(), parts) {
            (Some(name), Ok(parts)) if name == "any" => parts.iter().all(needs_tests),
            (Some(name), Ok(parts)) if name == "all" || name == "cfg" => {
                parts.iter().any(needs_tests)
            }
            _ => false,
        }
    }
    (attributes.iter()).any(|a| a.path().is_ident("cfg") && needs_tests(&a.meta))
}

impl Module {
    fn define(&mut self, name: impl ToString, visibility: &Visibility, kind: Kind) {
        self.names.push(Name {
            name: name.to_string(),
            is_private: matches!(visibility, Visibility::Inherited),
            kind,
        });
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree, visibility: &Visibility) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, visibility);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.import(path.clone(), tree, visibility);
                }
                return;
            }
            UseTree::Glob(_) => return self.define("*", visibility, Kind::Import(path)),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if let Some(name) = rename.or(path.last().cloned()) {
            self.define(name, visibility, Kind::Import(path));
        }
    }
}

#[derive(Default)]
struct Reader {
    module: Module,
    /// The variables of the current item, which hide functions of the same name.
    locals: HashSet<String>,
}

impl Reader {
    fn mention(&mut self, path: Segments) {
        if path.len() > 1 || path.first().is_some_and(|name| !self.locals.contains(name)) {
            self.module.mentions.insert(path);
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, definition) = match item {
            Item::Const(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Enum(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Fn(it) => (&it.attrs, Some((&it.sig.ident, &it.vis))),
            Item::Static(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Struct(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Trait(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Type(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::Union(it) => (&it.attrs, Some((&it.ident, &it.vis))),
            Item::ForeignMod(it) => (&it.attrs, None),
            Item::Impl(it) => (&it.attrs, None),
            Item::Macro(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => return,
        };
        if is_for_tests(attributes) {
            return;
        }
        if let Some((name, visibility)) = definition {
            self.module.define(name, visibility, Kind::Item);
        }
        match item {
            Item::Use(it) => return self.module.import(Vec::new(), &it.tree, &it.vis),
            Item::Macro(syn::ItemMacro {
                ident: Some(name), ..
            }) => (self.module).define(name, &Visibility::Inherited, Kind::Macro),
            Item::Macro(_) | Item::ForeignMod(_) => self.module.has_generated_items = true,
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        if !is_for_tests(&function.attrs) {
            self.locals.clear();
            visit::visit_impl_item_fn(self, function);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_for_tests(&field.attrs) {
            visit::visit_field(self, field);
        }
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        let name = pattern.ident.to_string();
        if name.starts_with(char::is_uppercase) {
            self.mention(vec![name]);
        } else {
            self.locals.insert(name);
        }
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.visit_token_stream(&list.tokens);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.mention(path.segments.iter().map(|s| s.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let segments = call.path.segments.iter().map(|s| s.ident.to_string());
        self.mention(match call.path.get_ident() {
            Some(name) => vec![format!("{name}!")],
            None => segments.collect(),
        });
        self.visit_token_stream(&call.tokens);
    }

    /// Finds the paths in a macro's arguments, whose grammar is unknown.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let tokens: Vec<TokenTree> = tokens.clone().into_iter().collect();
        let punctuation = |at: usize| match tokens.get(at) {
            Some(TokenTree::Punct(mark)) => Some((mark.as_char(), mark.spacing())),
            _ => None,
        };
        let is = |at: usize, mark: char| punctuation(at).is_some_and(|found| found.0 == mark);
        let mut path = Segments::new();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => {
                    self.mention(std::mem::take(&mut path));
                    self.visit_token_stream(&group.stream());
                }
                TokenTree::Ident(name) => {
                    let before = |distance| at.wrapping_sub(distance);
                    if !is(before(1), ':') {
                        self.mention(std::mem::take(&mut path));
                    }
                    let is_member = is(before(1), '.') && !is(before(2), '.');
                    let is_variable = is(before(1), '$') && name != "crate";
                    let is_label = punctuation(at + 1) == Some((':', Spacing::Alone));
                    if !(is_member || is_variable || is_label) {
                        path.push(name.to_string());
                    }
                }
                _ if is(at, ':') => {}
                _ => self.mention(std::mem::take(&mut path)),
            }
        }
        self.mention(path);
    }
}
