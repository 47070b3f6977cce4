//! Error classes and codes that a program adds.
//!
//! Classes and codes share one numbering from zero; a binding adds its first free code to it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use trunkline_framework::RuntimeLocal;

use super::error::fail;
use super::mutex::lock;
use super::{Class, Error, Result};

/// The class to which an added code belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    /// One of the standard's.
    Standard(Class),
    /// One from [`add_class`].
    Added(u32),
}

struct Entry {
    parent: Parent,
    text: Option<String>,
    /// How many codes belong to it, if it is a class.
    codes: usize,
}

type Table = BTreeMap<u32, Entry>;

/// A real lock, since these calls are allowed from any thread before initialisation.
fn table() -> MutexGuard<'static, Table> {
    static TABLE: RuntimeLocal<Mutex<Table>> = RuntimeLocal::new(Mutex::default);
    lock(TABLE.get())
}

fn entry(table: &mut Table, number: u32) -> Result<&mut Entry> {
    let unknown = || Error::new(Class::Arg, "the error code was never added, or was removed");
    table.get_mut(&number).ok_or_else(unknown)
}

fn is_class(table: &mut Table, number: u32) -> Result<bool> {
    Ok(entry(table, number)?.parent == Parent::Added(number))
}

fn add(table: &mut Table, parent: Option<Parent>) -> u32 {
    let number = table.last_key_value().map_or(0, |(last, _)| last + 1);
    let entry = Entry {
        parent: parent.unwrap_or(Parent::Added(number)),
        text: None,
        codes: 0,
    };
    table.insert(number, entry);
    number
}

fn remove(table: &mut Table, number: u32) -> Result<()> {
    if entry(table, number)?.text.is_some() {
        fail!(Arg, "the error code still has a string; remove that first");
    }
    table.remove(&number);
    Ok(())
}

/// Adds a class.
pub fn add_class() -> u32 {
    add(&mut table(), None)
}

/// Adds a code to a class.
pub fn add_code(class: Parent) -> Result<u32> {
    let mut table = table();
    if let Parent::Added(number) = class {
        if !is_class(&mut table, number)? {
            fail!(Arg, "a code must be added to a class, not to another code");
        }
        entry(&mut table, number)?.codes += 1;
    }
    Ok(add(&mut table, Some(class)))
}

/// Sets the text of an added class or code.
pub fn add_string(number: u32, text: &str) -> Result<()> {
    entry(&mut table(), number)?.text = Some(text.to_owned());
    Ok(())
}

/// Removes a class that has no codes or string left.
pub fn remove_class(number: u32) -> Result<()> {
    let mut table = table();
    if !is_class(&mut table, number)? {
        fail!(
            Arg,
            "this is an error code, not a class; use MPI_Remove_error_code"
        );
    }
    if entry(&mut table, number)?.codes > 0 {
        fail!(Arg, "the error class still has codes; remove them first");
    }
    remove(&mut table, number)
}

/// Removes a code that has no string left.
pub fn remove_code(number: u32) -> Result<()> {
    let mut table = table();
    if is_class(&mut table, number)? {
        fail!(
            Arg,
            "this is an error class, not a code; use MPI_Remove_error_class"
        );
    }
    let parent = entry(&mut table, number)?.parent;
    remove(&mut table, number)?;
    if let Parent::Added(class) = parent {
        entry(&mut table, class)?.codes -= 1;
    }
    Ok(())
}

/// Removes the text of an added class or code.
pub fn remove_string(number: u32) -> Result<()> {
    match entry(&mut table(), number)?.text.take() {
        Some(_) => Ok(()),
        None => fail!(Arg, "the error code has no string to remove"),
    }
}

/// The class of an added code. A class is its own.
pub fn class_of(number: u32) -> Result<Parent> {
    Ok(entry(&mut table(), number)?.parent)
}

/// The text of an added class or code, which is empty until one is set.
pub fn string(number: u32) -> Result<String> {
    let text = entry(&mut table(), number)?.text.clone();
    Ok(text.unwrap_or_default())
}

/// The highest number in use, for `MPI_LASTUSEDCODE`.
pub fn last_used() -> Option<u32> {
    table().keys().next_back().copied()
}
