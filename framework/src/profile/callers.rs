//! Finds the row for a call from the place in the program that has made it.
//!
//! Unwinding takes microseconds, so it is done once for each site. That shows where on the stack
//! each wrapper keeps its return address, and later calls only read those words and look them up.
//! A word that is not a known return address leads to unwinding again.

use super::registry::Registry;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ffi::{CStr, c_int, c_void};
use std::hash::{BuildHasher, Hash, Hasher};
use std::panic::Location;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_bootstrap::profile::{Kind, Row, Site};
use trunkline_symbols::{CodeAddress, Frame, ObjectMap, capture, python};

/// The program's frame is looked for among this many.
const MOST_FRAMES: usize = 24;
/// A thread remembers at most this many steps.
const MOST_STEPS: usize = 16_384;
const WORD: usize = size_of::<usize>();

/// These stand for a depth where the word is not from the stack. True depths are multiples of a word.
const IN_RUST: usize = 1;
const IN_PYTHON: usize = 3;
const UNKNOWN: usize = 0;

/// An MPI function, and what a call of it is on.
#[derive(Clone, Copy)]
pub(super) struct Function {
    name: &'static &'static str,
    kind: Kind,
    communicator: u32,
}

impl Function {
    #[inline(always)]
    pub fn new(name: &'static &'static str, kind: Kind, communicator: u32) -> Self {
        Self {
            name,
            kind,
            communicator,
        }
    }

    #[inline(always)]
    fn key(self, depth: usize, word: usize) -> Key {
        let subject = u64::from(self.communicator) << 3 | self.kind as u64;
        Key {
            name: ptr::from_ref(self.name).addr(),
            rest: (depth as u64) << 16 | subject,
            word,
        }
    }

    fn site(self, stack: Vec<CodeAddress>, source: Option<Frame>) -> Site {
        Site {
            call: (*self.name).to_owned(),
            kind: self.kind,
            stack,
            source: source.map(Box::new),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    name: usize,
    rest: u64,
    word: usize,
}

impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64((self.word ^ self.name << 20) as u64 ^ self.rest << 40);
    }
}

/// Where a call is counted.
#[derive(Clone, Copy)]
pub(super) struct Counted {
    pub row: &'static Row,
    pub number: u32,
    pub is_python: bool,
}

/// What a return address leads to.
#[derive(Clone, Copy)]
enum Step {
    Program(Counted),
    /// A wrapper, whose own return address is at this depth.
    Wrapper(usize),
    Mpi4py,
}

#[derive(Default)]
pub(super) struct Callers {
    steps: FxHashMap<Key, Step>,
    objects: Option<ObjectMap>,
    /// The highest address at which unwinding has found a word of this thread's stack.
    pub stack_top: usize,
}

impl Callers {
    /// # Safety
    /// `anchor` must be an address in the caller's frame, and the same frames must lie between it
    /// and the entry point in all calls with this `first` depth.
    #[inline(always)]
    pub unsafe fn on_stack(
        &mut self,
        registry: &Registry,
        function: Function,
        anchor: usize,
        first: &AtomicUsize,
    ) -> Option<Counted> {
        let mut depth = first.load(Relaxed);
        loop {
            // A wrapper's frame may be smaller than it was, if it holds an array of variable length.
            if anchor + depth > self.stack_top {
                return self.unwind(registry, function, anchor, first);
            }
            // SAFETY: the stack reaches from the anchor to that top.
            let word = unsafe { word_at(anchor + depth) };
            match self.steps.get(&function.key(depth, word)) {
                Some(&Step::Program(counted)) => return Some(counted),
                Some(&Step::Wrapper(next)) => depth = next,
                Some(Step::Mpi4py) => return self.in_python(registry, function),
                None => return self.unwind(registry, function, anchor, first),
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn unwind(
        &mut self,
        registry: &Registry,
        function: Function,
        anchor: usize,
        first: &AtomicUsize,
    ) -> Option<Counted> {
        if !self.has_room(registry) {
            return self.anywhere(registry, function);
        }
        let (own, mut inner) = (self.locate(word_at as *const () as usize + 1), None);
        let is_own =
            |address: &CodeAddress| own.as_ref().is_some_and(|it| it.object == address.object);
        for (depth, word) in return_addresses(anchor) {
            self.stack_top = self.stack_top.max(anchor + depth);
            // Code that was compiled at run time has no address.
            let address = self.locate(word);
            match inner {
                None if address.as_ref().is_some_and(is_own) => continue,
                None => first.store(depth, Relaxed),
                Some(inner) => _ = self.steps.insert(inner, Step::Wrapper(depth)),
            }
            let key = function.key(depth, word);
            match address {
                Some(address) if address.object.contains("/mpi4py/") => {
                    self.steps.insert(key, Step::Mpi4py);
                    return self.in_python(registry, function);
                }
                Some(address) if address.is_mpi() || is_interposed(word, function.name) => {}
                _ => {
                    let site = |_: &mut Self| function.site(Vec::from_iter(address), None);
                    return self.row(registry, function, key, site);
                }
            }
            inner = Some(key);
        }
        // The stack ends in a wrapper, and would do so again.
        let counted = self.anywhere(registry, function)?;
        self.steps
            .extend(inner.map(|key| (key, Step::Program(counted))));
        Some(counted)
    }

    #[inline]
    pub fn in_rust(
        &mut self,
        registry: &Registry,
        function: Function,
        at: &'static Location,
    ) -> Option<Counted> {
        let key = function.key(IN_RUST, ptr::from_ref(at).addr());
        self.row(registry, function, key, |callers| {
            let mut room = [0; MOST_FRAMES];
            let stack = capture(&mut room).iter();
            let source = Frame {
                file: Some(at.file().to_owned()),
                line: Some(at.line()),
                ..Frame::default()
            };
            let stack = stack.filter_map(|&word| callers.locate(word));
            function.site(stack.collect(), Some(source))
        })
    }

    #[inline(never)]
    fn in_python(&mut self, registry: &Registry, function: Function) -> Option<Counted> {
        let counted = match python::position() {
            Some(position) => {
                let site = |_: &mut Self| function.site(vec![], python::stack().into_iter().next());
                let key = function.key(IN_PYTHON, FxBuildHasher.hash_one(position) as usize);
                self.row(registry, function, key, site)
            }
            None => self.anywhere(registry, function),
        };
        Some(Counted {
            is_python: true,
            ..counted?
        })
    }

    /// The row for `key`. If it is new, it is for `site`.
    #[inline]
    fn row(
        &mut self,
        registry: &Registry,
        function: Function,
        key: Key,
        site: impl FnOnce(&mut Self) -> Site,
    ) -> Option<Counted> {
        if let Some(&Step::Program(counted)) = self.steps.get(&key) {
            return Some(counted);
        }
        if !self.has_room(registry) {
            return self.anywhere(registry, function);
        }
        let site = site(self);
        self.new_row(registry, key, site, function.communicator)
    }

    /// The row for calls whose site cannot be told.
    #[cold]
    fn anywhere(&mut self, registry: &Registry, mut function: Function) -> Option<Counted> {
        if !self.has_room(registry) {
            function.communicator = 0;
        }
        let key = function.key(UNKNOWN, usize::MAX);
        match self.steps.get(&key) {
            Some(&Step::Program(counted)) => Some(counted),
            _ => {
                let site = function.site(Vec::new(), None);
                self.new_row(registry, key, site, function.communicator)
            }
        }
    }

    fn has_room(&self, registry: &Registry) -> bool {
        self.steps.len() < MOST_STEPS && registry.has_room()
    }

    fn new_row(&mut self, registry: &Registry, key: Key, site: Site, on: u32) -> Option<Counted> {
        let number = registry.new_row(site, on)?;
        let counted = Counted {
            row: &registry.counters.rows[number as usize - 1],
            number,
            is_python: false,
        };
        self.steps.insert(key, Step::Program(counted));
        Some(counted)
    }

    fn locate(&mut self, return_address: usize) -> Option<CodeAddress> {
        let find =
            |objects: &Option<ObjectMap>| objects.as_ref()?.locate_call(return_address as u64);
        find(&self.objects).or_else(|| {
            // The program may have loaded another library.
            self.objects = ObjectMap::of_process(std::process::id()).ok();
            find(&self.objects)
        })
    }
}

/// # Safety
/// The address must be in a frame of this thread.
#[inline(always)]
unsafe fn word_at(address: usize) -> usize {
    // SAFETY: the caller's promise. The word belongs to no variable that the compiler knows.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// The return addresses of the frames from `anchor` outwards, each with its distance from there.
fn return_addresses(anchor: usize) -> impl Iterator<Item = (usize, usize)> {
    unsafe extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its context, and the vector below.
        let (frames, frame) = unsafe {
            let frame = (_Unwind_GetCFA(context), _Unwind_GetIP(context));
            (&mut *frames.cast::<Vec<(usize, usize)>>(), frame)
        };
        frames.push(frame);
        (frames.len() >= MOST_FRAMES).into()
    }
    let mut frames = Vec::<(usize, usize)>::new();
    // SAFETY: the vector outlives the call.
    unsafe { _Unwind_Backtrace(visit, ptr::from_mut(&mut frames).cast()) };
    // Each has the end of the frame that will return there. A frame may hold a signed address.
    let outer = frames.into_iter().filter(move |&(end, _)| end > anchor);
    outer.filter_map(move |(end, word)| {
        let mut depths = (0..(end - anchor) / WORD).rev().map(|at| at * WORD);
        // SAFETY: the stack reaches from the anchor to that end.
        let depth = depths.find(|depth| unsafe { word_at(anchor + depth) } == word)?;
        Some((depth, word))
    })
}

/// Whether the code at `address` is a PMPI tool's version of the function `name`.
fn is_interposed(address: usize, name: &str) -> bool {
    // SAFETY: all zeros is a valid `Dl_info`, and the symbol's name lives as long as its code.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(ptr::without_provenance(address - 1), &mut info) != 0
            && !info.dli_sname.is_null()
            && CStr::from_ptr(info.dli_sname).to_bytes() == name.as_bytes()
    }
}
