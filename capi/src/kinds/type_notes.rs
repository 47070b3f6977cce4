//! What belongs to a datatype's handle rather than to the type: its name, its attributes, and the
//! reductions that will pass the handle to a program's function.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use trunkline::raw::{Attributes, Class, Guarded, Result};

use super::{DATATYPES, Datatype};
use crate::abi::Word;
use crate::argument::{Arg, Input};
use crate::handles::lock;

/// Few datatypes have any, so they are kept apart, by handle.
static NOTES: Guarded<BTreeMap<Word, Arc<TypeNotes>>> = Guarded::new(BTreeMap::new());

#[derive(Default)]
pub struct TypeNotes {
    pub name: Mutex<Option<String>>,
    pub attributes: Attributes,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    holds: usize,
    /// The program has freed the handle, which goes with the last hold.
    freed: bool,
}

impl TypeNotes {
    pub fn of(datatype: Arg) -> Result<Arc<Self>> {
        Datatype::read(datatype)?;
        Ok(NOTES.with(|all| all.entry(datatype.word).or_default().clone()))
    }

    /// Gives a new datatype the attributes that were copied for it.
    pub fn start(datatype: Arg, attributes: Attributes) {
        let notes = Self {
            attributes,
            ..Self::default()
        };
        NOTES.with(|all| all.insert(datatype.word, Arc::new(notes)));
    }

    fn destroy(&self, handle: Word) -> Result<()> {
        self.attributes.clear(handle as usize)?;
        NOTES.with(|all| all.remove(&handle));
        DATATYPES.take(handle);
        Ok(())
    }
}

/// Frees the handle of a derived datatype, with its attributes, once nothing holds it.
pub fn free_datatype(datatype: Arg) -> Result<()> {
    let Some(notes) = NOTES.with(|all| all.get(&datatype.word).cloned()) else {
        return DATATYPES.remove(datatype).map(drop);
    };
    match &mut *lock(&notes.usage) {
        Usage { freed: true, .. } => return Err(datatype.refuse(Class::Type, "was freed before")),
        Usage { holds: 1.., freed } => {
            *freed = true;
            return Ok(());
        }
        _ => {}
    }
    notes.destroy(datatype.word)
}

/// Keeps a datatype's handle valid, even if the program frees it.
pub struct TypeHold(Arc<TypeNotes>, Word);

impl TypeHold {
    pub fn new(datatype: Arg) -> Result<Self> {
        let notes = TypeNotes::of(datatype)?;
        lock(&notes.usage).holds += 1;
        Ok(Self(notes, datatype.word))
    }
}

impl Drop for TypeHold {
    fn drop(&mut self) {
        let Self(notes, handle) = self;
        let mut usage = lock(&notes.usage);
        usage.holds -= 1;
        if usage.holds == 0 && usage.freed {
            drop(usage);
            // `MPI_Type_free` has long returned, so nobody is left to hear of a callback's error.
            let _ = notes.destroy(*handle);
        }
    }
}
