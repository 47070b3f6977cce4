//! C parameters on their way to and from Rust values.
//!
//! An entry point wraps each parameter in an [`Arg`]. The parameter's kind reads it through
//! [`Input`], and results go back through [`Output`] into a [`Slot`] or an [`Array`].

use std::fmt::Display;
use std::marker::PhantomData;

use trunkline::raw::{Class, Error, Result};

use crate::abi::{Abi, Constant, HandleType, Word};
use crate::addresses;

/// Which variant of a function was called.
#[derive(Clone, Copy)]
pub struct Call {
    pub abi: Abi,
    /// Whether it was the `_c` variant.
    pub large: bool,
}

/// One parameter of a call that is in progress.
#[derive(Clone, Copy)]
pub struct Arg {
    pub call: Call,
    pub word: Word,
    name: &'static str,
    /// Whether the values that it points to take eight bytes rather than four.
    wide: bool,
}

impl Arg {
    /// # Safety
    /// If the standard makes this parameter an address, `word` must be null, a special value of
    /// the ABI, or valid for all that the standard lets the call do with it. Every access to a
    /// program's memory in this crate relies on that.
    #[inline(always)]
    pub unsafe fn new(call: Call, name: &'static str, word: Word, wide: bool) -> Self {
        Self {
            call,
            word,
            name,
            wide,
        }
    }

    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.call.abi
    }

    #[inline(always)]
    pub fn is(self, constant: Constant) -> bool {
        self.word == self.abi().value(constant)
    }

    #[inline(always)]
    pub fn pointer<T>(self) -> *mut T {
        self.word as *mut T
    }

    /// This address, as that of C `int`s.
    pub fn pointing_to_ints(self) -> Self {
        Self {
            wide: false,
            ..self
        }
    }

    /// Element `index` of this array of addresses, which must have it unless the array is null.
    pub fn address_at(mut self, index: usize) -> Self {
        if self.word != 0 {
            // SAFETY: by the contract of `Arg`, the array has as many elements as the standard says.
            self.word = unsafe { *self.pointer::<Word>().add(index) };
        }
        self
    }

    /// This address, as that of a function of the type `F`, unless it is null.
    ///
    /// # Safety
    /// `F` must be a function pointer of the type that the standard gives this parameter.
    pub unsafe fn function<F: Copy>(self) -> Option<F> {
        // SAFETY: the caller's promise, and the contract of `Arg`.
        (self.word != 0).then(|| unsafe { std::mem::transmute_copy(&self.pointer::<()>()) })
    }

    /// Like [`function`](Self::function), but refuses null.
    ///
    /// # Safety
    /// As for `function`.
    pub unsafe fn required_function<F: Copy>(self) -> Result<F> {
        // SAFETY: the caller's promise.
        unsafe { self.function() }.ok_or_else(|| null_pointer(self.name))
    }

    /// Refuses a null pointer.
    #[inline(always)]
    pub fn require_address(self) -> Result<()> {
        match self.word {
            0 => Err(null_pointer(self.name)),
            _ => Ok(()),
        }
    }

    /// The failure "`name` is `value`, but `rule`".
    #[inline(always)]
    pub fn invalid(self, class: Class, rule: impl Display) -> Error {
        invalid(self.name, self.word, class, rule)
    }

    /// The failure "`name` `complaint`", for a value that means nothing to a reader.
    #[inline(always)]
    pub fn refuse(self, class: Class, complaint: impl Display) -> Error {
        refuse(self.name, class, complaint)
    }

    /// Element `index` of the array that this points to.
    ///
    /// # Safety
    /// The array must have that element.
    #[inline(always)]
    unsafe fn load<K: Kind>(self, index: usize) -> Arg {
        // SAFETY: the caller's promise.
        let word = unsafe {
            match (self.wide, K::HANDLE.is_some()) {
                (true, true) if self.abi() == Abi::OpenMpi => {
                    addresses::number_of(*self.pointer::<i64>().add(index))
                }
                (true, _) => *self.pointer::<i64>().add(index),
                (false, true) => (*self.pointer::<u32>().add(index)).into(),
                (false, false) => (*self.pointer::<i32>().add(index)).into(),
            }
        };
        Arg { word, ..self }
    }

    /// # Safety
    /// As for `load`.
    #[inline(always)]
    unsafe fn store<K: Kind>(self, index: usize, word: Word) {
        let widened = || K::HANDLE.map_or(word, |it| self.abi().handle(it, word));
        // SAFETY: the caller's promise.
        unsafe {
            match self.wide {
                true => *self.pointer::<i64>().add(index) = widened(),
                false => *self.pointer::<i32>().add(index) = word as i32,
            }
        }
    }

    /// Whether `word` can be stored through this without loss.
    #[inline(always)]
    pub fn fits(self, word: Word) -> bool {
        self.wide || i32::try_from(word).is_ok()
    }
}

#[cold]
#[inline(never)]
fn null_pointer(name: &str) -> Error {
    refuse(name, Class::Arg, "is a null pointer")
}

#[cold]
#[inline(never)]
fn invalid(name: &str, word: Word, class: Class, rule: impl Display) -> Error {
    refuse(name, class, format_args!("is {word}, but {rule}"))
}

#[cold]
#[inline(never)]
fn refuse(name: &str, class: Class, complaint: impl Display) -> Error {
    Error::new(class, format!("argument '{name}' {complaint}"))
}

/// A kind of parameter from `table/kinds.txt`.
pub trait Kind {
    /// Its type, if it is a handle. Handles are unsigned; all other integers are signed.
    const HANDLE: Option<HandleType> = None;
}

/// A kind that programs pass in.
pub trait Input: Kind {
    type Value;

    /// Validates and converts `arg`.
    fn read(arg: Arg) -> Result<Self::Value>;
}

/// A kind in which a `T` can be handed back.
pub trait Output<T>: Kind {
    /// What to store through `destination` for `value`.
    fn word(destination: Arg, value: T) -> Result<Word>;
}

/// Stored in a handle, makes it the null handle of its type.
pub struct Null;

/// A pointer to one value of kind `K`.
pub struct Slot<K>(Arg, PhantomData<K>);

impl<K: Kind> Slot<K> {
    #[inline(always)]
    pub fn new(pointer: Arg) -> Self {
        Self(pointer, PhantomData)
    }

    pub fn pointer(&self) -> Arg {
        self.0
    }

    /// The value, unconverted.
    #[inline(always)]
    pub fn current(&self) -> Result<Arg> {
        self.0.require_address()?;
        // SAFETY: the pointer is not null, so by the contract of `Arg` it points to one value.
        Ok(unsafe { self.0.load::<K>(0) })
    }

    #[inline(always)]
    pub fn get(&self) -> Result<K::Value>
    where
        K: Input,
    {
        K::read(self.current()?)
    }

    #[inline(always)]
    pub fn set<T>(&self, value: T) -> Result<()>
    where
        K: Output<T>,
    {
        self.0.require_address()?;
        let word = K::word(self.0, value)?;
        // SAFETY: as in `current`.
        unsafe { self.0.store::<K>(0, word) };
        Ok(())
    }
}

/// A pointer to values of kind `K`.
///
/// Its methods take the length that the standard gives the array, which the contract of [`Arg`]
/// then covers.
pub struct Array<K>(Arg, PhantomData<K>);

impl<K: Kind> Array<K> {
    #[inline(always)]
    pub fn new(pointer: Arg) -> Self {
        Self(pointer, PhantomData)
    }

    /// Element `index`, which must be within the length given to `slots`.
    #[inline(always)]
    pub fn slot(&self, index: usize) -> Slot<K> {
        let step = if self.0.wide { 8 } else { 4 };
        Slot::new(Arg {
            word: self.0.word + step * index as Word,
            ..self.0
        })
    }

    /// Its elements, unconverted.
    #[inline(always)]
    pub fn slots(&self, length: usize) -> Result<impl Iterator<Item = Slot<K>>> {
        if length > 0 {
            self.0.require_address()?;
        }
        Ok((0..length).map(|index| self.slot(index)))
    }

    /// Element `index`, unconverted.
    ///
    /// # Safety
    /// `index` must be within a length that [`elements`](Self::elements) has accepted.
    #[inline(always)]
    pub unsafe fn element(&self, index: usize) -> Arg {
        // SAFETY: the caller's promise, and the contract of `Arg`.
        unsafe { self.0.load::<K>(index) }
    }

    /// The values of its elements, unconverted.
    #[inline(always)]
    pub fn elements(&self, length: usize) -> Result<impl Iterator<Item = Arg>> {
        if length > 0 {
            self.0.require_address()?;
        }
        // SAFETY: the index is within the length, and the address has just been checked.
        Ok((0..length).map(|index| unsafe { self.element(index) }))
    }

    pub fn read(&self, length: usize) -> Result<Vec<K::Value>>
    where
        K: Input,
    {
        let slots = self.slots(length)?;
        // A length that is nonsense must reach the check of an element before it takes memory.
        let mut values = Vec::with_capacity(length.min(1 << 16));
        for slot in slots {
            values.push(slot.get()?);
        }
        Ok(values)
    }

    /// Stores `values`, but no more than `capacity` of them.
    pub fn write<T>(&self, capacity: usize, values: impl IntoIterator<Item = T>) -> Result<()>
    where
        K: Output<T>,
    {
        (0..capacity).zip(values).try_for_each(|(index, value)| {
            self.0.require_address()?;
            self.slot(index).set(value)
        })
    }
}
