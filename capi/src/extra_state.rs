//! The state of MPICH's `_x` callbacks.

use crate::abi::Word;
use crate::argument::Arg;

/// A program's pointer, which its destructor is given when the callback's object is gone.
pub struct ExtraState {
    word: Word,
    destructor: Option<unsafe extern "C" fn(Word)>,
}

impl ExtraState {
    pub fn new(state: Arg, destructor: Option<Arg>) -> Self {
        Self {
            word: state.word,
            // SAFETY: by the contract of `Arg` this is an `MPIX_Destructor_function`.
            destructor: destructor.and_then(|it| unsafe { it.function() }),
        }
    }

    pub fn word(&self) -> Word {
        self.word
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the program gave the function for this state.
            unsafe { destructor(self.word) };
        }
    }
}
