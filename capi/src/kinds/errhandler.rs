//! Handles of error handlers, and calling a program's own.

use std::any::Any;
use std::sync::{Arc, Mutex};

use trunkline::raw::{self, Class, Error, Result, UserHandler};

use crate::abi::constants::*;
use crate::abi::{Abi, Constant, HandleType, Word};
use crate::argument::{Arg, Input, Kind, Output};
use crate::codes;
use crate::extra_state::ExtraState;
use crate::handles::{Table, invalid, lock};

handle_kind!(
    Errhandler,
    Arc<Handler>,
    ERRHANDLER_NULL,
    Class::Errhandler,
    "error handler"
);

static HANDLERS: Table<Arc<Handler>> = Table::new();

const PREDEFINED: [(Constant, raw::Errhandler); 3] = [
    (ERRORS_ARE_FATAL, raw::Errhandler::Fatal),
    (ERRORS_ABORT, raw::Errhandler::Abort),
    (ERRORS_RETURN, raw::Errhandler::Return),
];

/// A program's error handler.
pub struct Handler {
    abi: Abi,
    owners: HandleType,
    /// It may throw, so it is called with no lock held, when the failed call has nothing left to do.
    function: Function,
    /// Its handle, and how many times the program has yet to free that. Objects that use the
    /// handler keep it alive without one.
    handle: Mutex<(Word, usize)>,
}

/// Each reads the object's handle from the low end of a word.
enum Function {
    Standard(unsafe extern "C-unwind" fn(*mut usize, *mut i32, ...)),
    WithState(unsafe extern "C-unwind" fn(usize, i32, Word), ExtraState),
}

impl UserHandler for Handler {
    fn handle(&self, owner: usize, error: &Error) {
        self.call(owner, codes::of_error(self.abi, error));
    }
}

impl Handler {
    /// The program's function, if `handler` is one.
    pub fn behind(handler: &raw::Errhandler) -> Option<&Self> {
        let raw::Errhandler::User(user) = handler else {
            return None;
        };
        (&**user as &dyn Any).downcast_ref()
    }

    /// Gives the code that the failed call is to return, which the function may have changed.
    pub fn call(&self, owner: usize, mut code: i32) -> i32 {
        let mut owner = self.abi.handle(self.owners, owner as Word) as usize;
        // SAFETY: the program gave the function as an error handler.
        unsafe {
            match &self.function {
                Function::Standard(function) => function(&mut owner, &mut code),
                Function::WithState(function, state) => function(owner, code, state.word()),
            }
        }
        code
    }

    /// A handler for objects of the kind `K`.
    pub fn create<K: Kind>(function: Arg) -> Result<raw::Errhandler> {
        // SAFETY: the handlers of all types of object have this signature.
        let own = Function::Standard(unsafe { function.required_function() }?);
        Ok(Self::around::<K>(function.abi(), own))
    }

    pub fn create_with_state<K: Kind>(
        function: Arg,
        destructor: Arg,
        state: Arg,
    ) -> Result<raw::Errhandler> {
        // SAFETY: as in `create`.
        let own = unsafe { function.required_function() }?;
        let own = Function::WithState(own, ExtraState::new(state, Some(destructor)));
        Ok(Self::around::<K>(function.abi(), own))
    }

    fn around<K: Kind>(abi: Abi, function: Function) -> raw::Errhandler {
        raw::Errhandler::User(Arc::new(Self {
            abi,
            owners: const { K::HANDLE.expect("only objects have handlers") },
            function,
            handle: Mutex::new((0, 0)),
        }))
    }

    /// Gives up one hold on a valid `handle`.
    pub fn release(handle: Word) {
        let Some(handler) = HANDLERS.find(handle).cloned() else {
            return;
        };
        let (_, holds) = &mut *lock(&handler.handle);
        *holds -= 1;
        if *holds == 0 {
            HANDLERS.take(handle);
        }
    }
}

pub fn find_errhandler(abi: Abi, handle: Word) -> Option<raw::Errhandler> {
    match PREDEFINED
        .into_iter()
        .find(|(constant, _)| abi.value(*constant) == handle)
    {
        Some((_, handler)) => Some(handler),
        None => Some(raw::Errhandler::User(HANDLERS.find(handle)?.clone())),
    }
}

impl Input for Errhandler {
    type Value = raw::Errhandler;

    fn read(arg: Arg) -> Result<raw::Errhandler> {
        find_errhandler(arg.abi(), arg.word).ok_or_else(|| invalid::<Arc<Handler>>(arg))
    }
}

impl Output<raw::Errhandler> for Errhandler {
    fn word(destination: Arg, handler: raw::Errhandler) -> Result<Word> {
        let user: Arc<dyn Any + Send + Sync> = match handler {
            raw::Errhandler::Fatal => return Ok(destination.abi().value(ERRORS_ARE_FATAL)),
            raw::Errhandler::Abort => return Ok(destination.abi().value(ERRORS_ABORT)),
            raw::Errhandler::Return => return Ok(destination.abi().value(ERRORS_RETURN)),
            raw::Errhandler::User(user) => user,
        };
        let foreign = |_| Error::new(Class::Intern, "the error handler was not made through C");
        let handler = user.downcast::<Handler>().map_err(foreign)?;
        let (handle, holds) = &mut *lock(&handler.handle);
        if *holds == 0 {
            *handle = HANDLERS.insert(handler.clone())?;
        }
        *holds += 1;
        Ok(*handle)
    }
}
