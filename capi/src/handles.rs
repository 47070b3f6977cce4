//! The tables behind the handles of objects that programs create.
//!
//! Such a handle has the same value in every ABI and in Fortran: the MPICH ABI's null handle of
//! its type with the top bit set, plus a slot number. So a lookup is a subtraction, a comparison
//! and a load (two, beyond the first thousand objects), under any thread level; only creating and
//! freeing take a lock.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use trunkline::raw::{Class, Error, Guarded, Result};

use crate::abi::{Abi, Constant, Word};
use crate::argument::{Arg, Null, Output, Slot};
use crate::slots::{CAPACITY, INLINE, Slots, Vacancies};

/// The slots start here, after the MPICH ABI's predefined handles that have the top bit set.
const FIRST_SLOT: Word = 0x100;

/// What programs hold handles of.
pub trait Object: Send + Sync + 'static {
    const NULL: Constant;
    /// The error class of an invalid handle.
    const CLASS: Class;
    /// What messages call it.
    const NOUN: &str;
}

/// The handle of slot zero for the type whose null handle is `null`.
const fn first_handle(null: Constant) -> Word {
    (Abi::Mpich.value(null) | 0x8000_0000) + FIRST_SLOT
}

/// All objects of one type.
pub struct Table<T> {
    slots: Slots<AtomicPtr<T>>,
    vacancies: Guarded<Vacancies>,
    owned: PhantomData<T>,
}

/// A handle whose object is yet to come.
pub struct Reserved(Word);

impl Reserved {
    pub fn handle(&self) -> Word {
        self.0
    }
}

impl<T: Object> Table<T> {
    const FIRST: Word = first_handle(T::NULL);

    pub const fn new() -> Self {
        Self {
            slots: Slots::new([const { AtomicPtr::new(ptr::null_mut()) }; INLINE]),
            vacancies: Guarded::new(Vacancies::ALL),
            owned: PhantomData,
        }
    }

    #[inline(always)]
    fn slot(&self, handle: Word) -> Option<&AtomicPtr<T>> {
        self.slots.get(handle.wrapping_sub(Self::FIRST) as usize)
    }

    /// The object behind `handle`. The reference must not be kept beyond the call in progress.
    #[inline(always)]
    pub fn find(&self, handle: Word) -> Option<&T> {
        // Acquire pairs with the release in `fill`.
        let object = self.slot(handle)?.load(Ordering::Acquire);
        // SAFETY: a slot is null or owns a box, and MPI forbids freeing a handle that a call uses.
        unsafe { object.as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, handle: Arg) -> Result<&T> {
        self.find(handle.word).ok_or_else(|| invalid::<T>(handle))
    }

    pub fn insert(&self, object: T) -> Result<Word> {
        self.insert_with(|_| object)
    }

    /// Adds an object that needs to know its own handle.
    pub fn insert_with(&self, make: impl FnOnce(Word) -> T) -> Result<Word> {
        let reserved = self.reserve()?;
        let handle = reserved.handle();
        self.fill(reserved, make(handle));
        Ok(handle)
    }

    /// A handle that names nothing until it is filled.
    pub fn reserve(&self) -> Result<Reserved> {
        let index = self.vacancies.with(Vacancies::take).ok_or_else(|| {
            let advice = format!("{CAPACITY} {}s exist already; free some", T::NOUN);
            Error::new(Class::NoMem, advice)
        })?;
        Ok(Reserved(Self::FIRST + index as Word))
    }

    pub fn fill(&self, Reserved(handle): Reserved, object: T) {
        let slot = self.slots.get_or_grow((handle - Self::FIRST) as usize);
        // Release pairs with the acquire in `find` and `vacate`.
        slot.store(Box::into_raw(Box::new(object)), Ordering::Release);
    }

    /// Puts `object` behind a handle in the place of its present one.
    pub fn replace(&self, handle: Arg, object: T) -> Result<()> {
        let old = self.vacate(handle.word);
        old.ok_or_else(|| invalid::<T>(handle))?;
        self.fill(Reserved(handle.word), object);
        Ok(())
    }

    pub fn remove(&self, handle: Arg) -> Result<T> {
        self.take(handle.word).ok_or_else(|| invalid::<T>(handle))
    }

    /// Drops the object behind the program's variable `handle`, and makes that null.
    pub fn free(&self, handle: Slot<impl Output<Null>>) -> Result<()> {
        self.remove(handle.current()?)?;
        handle.set(Null)
    }

    pub fn take(&self, handle: Word) -> Option<T> {
        let object = self.vacate(handle)?;
        self.release(Reserved(handle));
        Some(object)
    }

    /// Lets a handle that names nothing be given out again.
    pub fn release(&self, Reserved(handle): Reserved) {
        (self.vacancies).with(|it| it.give_back((handle - Self::FIRST) as usize));
    }

    /// Takes the object, but keeps its handle from being given out again.
    fn vacate(&self, handle: Word) -> Option<T> {
        // Acquire pairs with the release in `fill`.
        let object = NonNull::new(self.slot(handle)?.swap(ptr::null_mut(), Ordering::Acquire))?;
        // SAFETY: the swap took over the slot's box.
        Some(*unsafe { Box::from_raw(object.as_ptr()) })
    }
}

/// The failure of a handle that names no `T` which the call may use.
#[inline(always)]
pub fn invalid<T: Object>(handle: Arg) -> Error {
    handle.refuse(
        T::CLASS,
        BadHandle::<T>(handle.word, handle.is(T::NULL), PhantomData),
    )
}

struct BadHandle<T>(Word, bool, PhantomData<T>);

impl<T: Object> std::fmt::Display for BadHandle<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self(_, true, _) => write!(f, "is {}", T::NULL.name),
            Self(handle, ..) => write!(
                f,
                "is {handle:#x}, which is no {} that this call accepts; was it freed, or never created?",
                T::NOUN
            ),
        }
    }
}

/// Locks a mutex of this crate. A panic ends the process, so none is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
