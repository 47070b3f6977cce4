//! The stack of a thread of CPython 3.9 to 3.14.
//!
//! The interpreter's own functions need its lock, and may allocate or run the program's code. So
//! its structures are read through [`Memory`], which also works from outside a crashed process.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, OnceLock};

use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::memory::Memory;

const MOST_FRAMES: usize = 64;
/// A longer name or table of lines is taken for damage.
const LONGEST: u64 = 1 << 20;

/// The interpreter in this process.
pub struct Interpreter {
    minor_version: u64,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
}

impl Interpreter {
    /// `None` if the process had none at the first call, or one whose structures are not known.
    pub fn get() -> Option<&'static Self> {
        static FOUND: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
        FOUND.as_ref()
    }

    fn find() -> Option<Self> {
        /// # Safety
        /// `F` must be the type of a pointer to the function.
        unsafe fn function<F>(name: &CStr) -> Option<F> {
            // SAFETY: the name is a C string, and the rest is the caller's promise.
            unsafe {
                let address: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
                (!address.is_null()).then(|| std::mem::transmute_copy(&address))
            }
        }
        // SAFETY: these are the types in Python's headers. The version is a constant string.
        unsafe {
            let Some(version) =
                function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")
            else {
                // The program must not find our error in its own next call.
                libc::dlerror();
                return None;
            };
            let version = CStr::from_ptr(version()).to_str().ok()?;
            let (minor, rest) = version.strip_prefix("3.")?.split_once('.')?;
            Some(Self {
                minor_version: minor.parse().ok().filter(|_| !rest.contains("free-thr"))?,
                is_initialized: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
            })
        }
    }

    /// The calling thread. A signal handler may ask.
    pub fn this_thread(&self) -> Thread {
        // SAFETY: both only read a variable, and need no lock.
        let state = unsafe { ((self.is_initialized)() != 0).then(|| (self.thread_state)()) };
        Thread {
            minor_version: self.minor_version,
            state: state.unwrap_or(0) as u64,
        }
    }

    /// An address in its code.
    pub fn code(&self) -> usize {
        self.is_initialized as usize
    }
}

/// Where a thread's frames are found. The default has none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    /// The 12 of Python 3.12.
    pub minor_version: u64,
    /// The address of its `PyThreadState`.
    pub state: u64,
}

/// The calling thread's Python frames, innermost first.
pub fn stack() -> Vec<Frame> {
    let read = |python: &Interpreter| {
        let memory = Memory::of_process(std::process::id()).ok()?;
        Some(python.this_thread().stack(&memory))
    };
    Interpreter::get().and_then(read).unwrap_or_default()
}

/// Words that tell the place where the calling thread is in its script from every other place. It
/// takes no system call, once [`stack`] has shown that the structures are as expected.
pub fn position() -> Option<[u64; 4]> {
    static PROVEN: OnceLock<Option<Layout>> = OnceLock::new();
    let thread = Interpreter::get()?.this_thread();
    let prove = || Layout::of(thread.minor_version).filter(|_| !stack().is_empty());
    // SAFETY: only this thread changes its state and its frames, and a frame holds its code.
    let word =
        |address: u64, offset| unsafe { ((address + offset) as *const u64).read_unaligned() };
    let follow = |address, offset: &u64| Some(word(address, *offset)).filter(|&it| it != 0);
    let innermost = |layout: &Layout| layout.to_frame.iter().try_fold(thread.state, follow);
    (thread.state != 0).then_some(())?;
    let layout = PROVEN.get_or_init(prove).as_ref()?;
    let frame = innermost(layout)?;
    let instruction = match layout.owner_and_start {
        Some((owner, _)) if word(frame, owner) as u8 >= 3 => return None,
        Some(_) => word(frame, layout.instruction),
        None => u64::from(word(frame, layout.instruction) as u32),
    };
    // The rest tells a code object from an earlier one at its address.
    let code = follow(frame, &layout.code)? & !7;
    let [file, lines] = [layout.file, layout.line_table].map(|offset| word(code, offset));
    Some([code, instruction, file, lines])
}

/// Offsets in a thread's state, in a frame and in a code object, as Python's headers give them.
struct Layout {
    /// The pointers that lead from the state to the innermost frame.
    to_frame: &'static [u64],
    previous: u64,
    code: u64,
    instruction: u64,
    /// Since 3.11: whose frame it is, and where a code object's instructions begin.
    owner_and_start: Option<(u64, u64)>,
    /// The name follows the file.
    file: u64,
    first_line: u64,
    line_table: u64,
    /// Where the characters of an ASCII string and of any other begin.
    characters: [u64; 2],
}

impl Layout {
    fn of(minor_version: u64) -> Option<Self> {
        let old = |instruction| Self {
            to_frame: &[24],
            previous: 24,
            code: 32,
            instruction,
            owner_and_start: None,
            file: 104,
            first_line: 40,
            line_table: 120,
            characters: [48, 72],
        };
        let new = |to_frame, owner, start| Self {
            to_frame,
            previous: 8,
            code: 0,
            instruction: 56,
            owner_and_start: Some((owner, start)),
            file: 112,
            first_line: 68,
            line_table: 136,
            characters: [40, 56],
        };
        Some(match minor_version {
            9 => old(104),
            10 => old(96),
            11 => Self {
                previous: 48,
                code: 32,
                first_line: 72,
                characters: [48, 72],
                ..new(&[56, 8], 69, 184)
            },
            12 => new(&[56, 0], 70, 192),
            13 => new(&[72], 70, 200),
            14 => new(&[72], 74, 208),
            _ => return None,
        })
    }
}

impl Thread {
    /// Its frames, innermost first, as far as they can be read.
    pub fn stack(self, memory: &Memory) -> Vec<Frame> {
        let Some(layout) = Layout::of(self.minor_version) else {
            return Vec::new();
        };
        let follow = |address, &offset| memory.word(address, offset).filter(|&it| it != 0);
        let innermost = layout.to_frame.iter().try_fold(self.state, follow);
        std::iter::successors(innermost, |&frame| follow(frame, &layout.previous))
            .take(MOST_FRAMES)
            .filter_map(|frame| self.read_frame(memory, &layout, frame))
            .collect()
    }

    fn read_frame(self, memory: &Memory, layout: &Layout, frame: u64) -> Option<Frame> {
        // The lowest bits may be a tag.
        let code = memory.word(frame, layout.code)? & !7;
        let position = match layout.owner_and_start {
            Some((owner, start)) => {
                // Frames with later owners only mark calls from C.
                memory.array(frame, owner).filter(|&[owner]| owner < 3)?;
                let instruction = memory.word(frame, layout.instruction)?;
                instruction.saturating_sub(code.checked_add(start)?)
            }
            None => {
                let unit = if self.minor_version == 9 { 1 } else { 2 };
                memory.int(frame, layout.instruction)?.max(0) as u64 * unit
            }
        };
        let table = memory.word(code, layout.line_table)?;
        let length = memory.word(table, 16).filter(|&it| it < LONGEST)?;
        let table = memory.bytes(table + 32, length as usize)?;
        let distance = match self.minor_version {
            9 | 10 => distance_in_pairs(&table, position, self.minor_version == 10),
            _ => distance_in_locations(&table, position),
        };
        let line = i64::from(memory.int(code, layout.first_line)?) + distance;
        let text = |offset| read_text(memory, layout, memory.word(code, offset)?);
        Some(Frame {
            function: text(layout.file + 8)?,
            file: Some(text(layout.file)?),
            line: line.try_into().ok(),
            ..Frame::default()
        })
    }
}

fn read_text(memory: &Memory, layout: &Layout, string: u64) -> Option<String> {
    let length = memory.word(string, 16).filter(|&it| it < LONGEST)? as usize;
    let [state] = memory.array(string, 32)?;
    let (width, is_ascii) = (usize::from(state >> 2 & 7), state & 64 != 0);
    let start = string + layout.characters[usize::from(!is_ascii)];
    let bytes = memory.bytes(start, length * width)?;
    let character = |bytes: &[u8]| {
        let number = (bytes.iter().rev()).fold(0, |high, &low| high << 8 | u32::from(low));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    matches!(width, 1 | 2 | 4).then(|| bytes.chunks(width).map(character).collect())
}

/// How far the line at a byte of code is from the first. Each pair has a length of code and a step
/// in lines, which comes before that code in 3.10 and after it in 3.9.
fn distance_in_pairs(table: &[u8], position: u64, steps_first: bool) -> i64 {
    let (mut end, mut distance) = (0, 0);
    for pair in table.chunks_exact(2) {
        end += u64::from(pair[0]);
        let step = i64::from(pair[1] as i8);
        let has_no_line = steps_first && step == -128;
        if !has_no_line && (steps_first || end <= position) {
            distance += step;
        }
        if end > position {
            break;
        }
    }
    distance
}

/// The same since 3.11, where the first byte of each entry, and no other, has its high bit set.
fn distance_in_locations(table: &[u8], position: u64) -> i64 {
    let (mut end, mut distance) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        distance += match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form - 10),
            13 | 14 => {
                let digits = &entry[1..];
                let count = digits.iter().take_while(|&it| it & 64 != 0).count() + 1;
                let number = (digits.iter().take(count.min(5)).rev())
                    .fold(0, |high, low| high << 6 | i64::from(low & 63));
                (number >> 1) * if number & 1 == 0 { 1 } else { -1 }
            }
            _ => 0,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if end > position {
            break;
        }
    }
    distance
}
