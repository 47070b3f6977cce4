//! Attribute keys, and calling their callbacks.

use std::sync::{Arc, Mutex, Weak};

use trunkline::raw::{self, Attributes, Class, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, HandleType, Word};
use crate::argument::{Arg, Input, Output};
use crate::cells;
use crate::codes::from_callback;
use crate::handles::{Table, invalid, lock};

handle_kind!(Keyval, Key, KEYVAL_INVALID, Class::Keyval, "attribute key");

static KEYS: Table<Key> = Table::new();

/// A key. Its number stays valid until the program has freed it and no attribute uses it.
pub struct Key {
    callbacks: Weak<dyn raw::Keyval>,
    /// The program's own reference, until it frees the key.
    unfreed: Mutex<Option<Arc<dyn raw::Keyval>>>,
    family: Family,
}

/// A type of object that has attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Comm,
    Type,
    Win,
}

// Handles are passed in a register, so a word serves for every ABI's.
type CopyFunction = unsafe extern "C" fn(usize, i32, Word, usize, *mut usize, *mut i32) -> i32;
type DeleteFunction = unsafe extern "C" fn(usize, i32, usize, Word) -> i32;

/// The standard ABI's `MPI_*_DUP_FN`, which is no function's address.
const DUPLICATE: Word = 1;

struct Callbacks {
    abi: Abi,
    family: Family,
    keyval: i32,
    copy: Option<CopyFunction>,
    always_copies: bool,
    delete: Option<DeleteFunction>,
    state: Word,
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        KEYS.take(Word::from(self.keyval as u32));
    }
}

impl Callbacks {
    /// The object's handle, as the callbacks take it.
    fn handle(&self, owner: usize) -> usize {
        let handle_type = match self.family {
            Family::Comm => HandleType::Comm,
            Family::Type => HandleType::Datatype,
            Family::Win => HandleType::Win,
        };
        self.abi.handle(handle_type, owner as Word) as usize
    }

    fn call_copy(&self, owner: usize, value: usize) -> Result<Option<usize>> {
        let Some(copy) = self.copy else {
            return Ok(self.always_copies.then_some(value));
        };
        let (mut copied, mut flag) = (0, 0);
        // SAFETY: the program gave the function as a copy callback.
        from_callback(unsafe {
            copy(
                self.handle(owner),
                self.keyval,
                self.state,
                value,
                &mut copied,
                &mut flag,
            )
        })?;
        Ok((flag != 0).then_some(copied))
    }
}

impl raw::Keyval for Callbacks {
    fn copy(&self, owner: usize, value: usize) -> Result<Option<usize>> {
        Ok(self
            .call_copy(owner, value)?
            .inspect(|&copy| cells::hold(copy)))
    }

    fn delete(&self, owner: usize, value: usize) -> Result<()> {
        if let Some(delete) = self.delete {
            // SAFETY: the program gave the function as a delete callback.
            from_callback(unsafe { delete(self.handle(owner), self.keyval, value, self.state) })?;
        }
        cells::release(value);
        Ok(())
    }
}

/// A key that is yet to be given a number: its family, callbacks and extra state.
pub struct NewKey(pub Family, pub Arg, pub Arg, pub Arg);

impl Output<NewKey> for Keyval {
    fn word(_: Arg, NewKey(family, copy, delete, state): NewKey) -> Result<Word> {
        let always_copies = copy.word == DUPLICATE;
        // SAFETY: the callbacks of all families have these signatures.
        let (copy, delete) = unsafe {
            (
                if always_copies { None } else { copy.function() },
                delete.function(),
            )
        };
        KEYS.insert_with(|handle| {
            let callbacks: Arc<dyn raw::Keyval> = Arc::new(Callbacks {
                abi: state.abi(),
                family,
                keyval: handle as i32,
                copy,
                always_copies,
                delete,
                state: state.word,
            });
            Key {
                callbacks: Arc::downgrade(&callbacks),
                unfreed: Mutex::new(Some(callbacks)),
                family,
            }
        })
    }
}

/// A key as a program passes it, which may be a predefined one.
#[derive(Clone, Copy)]
pub struct KeyNumber(pub Arg);

impl Input for Keyval {
    type Value = KeyNumber;

    fn read(mut arg: Arg) -> Result<KeyNumber> {
        // A key is a handle in an `int`, whose sign means nothing.
        arg.word = Word::from(arg.word as u32);
        Ok(KeyNumber(arg))
    }
}

impl KeyNumber {
    /// The key, which the program must have made for `family`.
    pub fn of(self, family: Family) -> Result<Arc<dyn raw::Keyval>> {
        (self.callbacks(family)?.upgrade()).ok_or_else(|| invalid::<Key>(self.0))
    }

    /// The value under this key among the `attributes`.
    #[inline]
    pub fn get(self, family: Family, attributes: &Attributes) -> Result<Option<usize>> {
        Ok(attributes.get_at(self.callbacks(family)?.as_ptr()))
    }

    #[inline]
    fn callbacks(self, family: Family) -> Result<&'static Weak<dyn raw::Keyval>> {
        let key = KEYS.get(self.0)?;
        if key.family != family {
            let complaint = format!("came from MPI_{:?}_create_keyval", key.family);
            return Err(self.0.refuse(Class::Keyval, complaint));
        }
        Ok(&key.callbacks)
    }

    /// Stores `value` under this key, among the `attributes` of the object `owner`.
    pub fn set(
        self,
        family: Family,
        attributes: &Attributes,
        owner: usize,
        value: Arg,
    ) -> Result<()> {
        let value = value.word as usize;
        // Held first, since the value that it replaces may be the same.
        cells::hold(value);
        self.of(family)
            .and_then(|key| attributes.set(owner, &key, value))
            .inspect_err(|_| cells::release(value))
    }

    /// Freeing a key again while it lasts does nothing. Libraries do so in its delete callback.
    pub fn free(self, family: Family) -> Result<()> {
        // The entry goes with the last reference, which must not be dropped under its lock.
        let _callbacks = self.of(family)?;
        lock(&KEYS.get(self.0)?.unfreed).take();
        Ok(())
    }
}
