//! Contiguous copies of array sections.

use std::cell::Cell;
use std::mem::{self, MaybeUninit};

use trunkline::raw::{Operation, Request, Result, Status};

use super::shape::Shape;

/// What is copied at a time, if it divides the section's runs.
const WORD: usize = 4;

/// A copy of a section, for an operation to use instead.
pub struct Stage {
    section: *mut u8,
    shape: Shape,
    is_written: bool,
    /// The copy and, if it is written, another as it was loaded. Aligned for any Fortran type.
    memory: Box<[Cell<MaybeUninit<u128>>]>,
}

// SAFETY: the section belongs to the operation, whichever thread completes that.
unsafe impl Send for Stage {}

impl Stage {
    /// # Safety
    /// The section at `section` must be readable, and writable if `is_written`, whenever the stage
    /// is loaded, as it is now, or stored.
    pub unsafe fn new(section: *mut u8, shape: Shape, is_written: bool) -> Self {
        let bytes = shape.size() * (1 + usize::from(is_written));
        let memory = Box::new_uninit_slice(bytes.div_ceil(size_of::<u128>()));
        let stage = Self {
            section,
            shape,
            is_written,
            // SAFETY: its elements may be uninitialised.
            memory: unsafe { memory.assume_init() },
        };
        stage.load();
        stage
    }

    pub fn address(&self) -> *mut u8 {
        self.memory.as_ptr().cast_mut().cast()
    }

    fn load(&self) {
        match self.shape.run() % WORD {
            0 => self.load_by::<WORD>(),
            _ => self.load_by::<1>(),
        }
    }

    fn load_by<const N: usize>(&self) {
        let (section, copy, size) = (self.section, self.address(), self.shape.size());
        // SAFETY: the promise made to `new`; positions lie within `size`, as does each copy.
        unsafe {
            self.shape.for_each::<N>(|position, offset| {
                (copy.add(position)).copy_from_nonoverlapping(section.offset(offset), N)
            });
            if self.is_written {
                copy.add(size).copy_from_nonoverlapping(copy, size);
            }
        }
    }

    /// Writes back what the operation changed. The rest of the section is not the operation's: the
    /// program or a pending receive may have changed it meanwhile.
    pub fn store(&self) {
        match self.shape.run() % WORD {
            _ if !self.is_written => {}
            0 => self.store_by::<WORD>(),
            _ => self.store_by::<1>(),
        }
    }

    fn store_by<const N: usize>(&self) {
        let (section, copy, size) = (self.section, self.address(), self.shape.size());
        // SAFETY: as in `load_by`, which filled both copies.
        self.shape.for_each::<N>(|position, offset| unsafe {
            let [new, old] = [0, size].map(|at| copy.add(at + position).cast::<[u8; N]>().read());
            if new != old {
                section.offset(offset).cast::<[u8; N]>().write(new);
            }
        });
    }
}

/// A request that works on stages, which it loads at each start and stores at each end.
pub struct Staged {
    request: Request,
    stages: Vec<Stage>,
    is_persistent: bool,
    is_stored: Cell<bool>,
}

impl Staged {
    pub fn new(request: Request, stages: Vec<Stage>) -> Self {
        Self {
            // Only a persistent request begins its life inactive.
            is_persistent: !request.is_active(),
            request,
            stages,
            is_stored: Cell::new(false),
        }
    }

    /// The program may use its buffer once any call has told it of the end.
    fn store_once(&self) {
        if !self.is_stored.replace(true) {
            self.stages.iter().for_each(Stage::store);
        }
    }
}

impl Operation for Staged {
    fn is_complete(&self) -> bool {
        self.request.is_complete()
    }

    fn status(&self) -> Result<Status> {
        self.store_once();
        self.request.get_status().unwrap_or(Ok(Status::EMPTY))
    }

    fn finish(&mut self) -> Result<Status> {
        self.store_once();
        self.request.wait()
    }

    fn is_persistent(&self) -> bool {
        self.is_persistent
    }

    fn is_active(&self) -> bool {
        self.request.is_active()
    }

    fn start(&mut self) -> Result<()> {
        self.stages.iter().for_each(Stage::load);
        self.is_stored.set(false);
        self.request.start()
    }

    fn cancel(&mut self) -> Result<()> {
        self.request.cancel()
    }

    fn detach(mut self: Box<Self>) -> Result<()> {
        if !self.request.is_complete() {
            // The standard forbids freeing an active collective, which goes on using the stages.
            mem::forget(mem::take(&mut self.stages));
        } else if self.request.is_active() {
            self.store_once();
        }
        self.request.free()
    }
}
