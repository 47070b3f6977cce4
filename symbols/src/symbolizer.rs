//! The [`Symbolizer`], which keeps the object files that it has opened.

use std::collections::HashMap;

use crate::frame::{CodeAddress, Frame};
use crate::maps::ObjectMap;
use crate::memory::Memory;
use crate::object_file::ObjectFile;
use crate::registers::{COUNTER, Registers};
use crate::unwind::{self, Caller};

/// A stack is followed this far.
const MOST_FRAMES: usize = 256;

/// Finds functions, files and lines. It must run where the object files are.
#[derive(Default)]
pub struct Symbolizer {
    files: HashMap<String, Option<ObjectFile>>,
    frames: HashMap<CodeAddress, Vec<Frame>>,
}

impl Symbolizer {
    /// The file of a byte of code, and the address that the linker gave to that byte.
    fn find(&mut self, code: &CodeAddress) -> Option<(&ObjectFile, u64)> {
        let file = self.files.entry(code.object.clone());
        let file = file
            .or_insert_with_key(|it| ObjectFile::open(it))
            .as_ref()?;
        Some((file, file.address_of(code.offset)?))
    }

    /// The functions at an address, from the innermost of those that were inlined; at least one.
    pub fn frames(&mut self, code: &CodeAddress) -> Vec<Frame> {
        if let Some(known) = self.frames.get(code) {
            return known.clone();
        }
        let frames = match self.find(code) {
            Some((file, address)) => file.frames(address),
            None => vec![Frame {
                object: code.object.clone(),
                address: code.offset,
                ..Frame::default()
            }],
        };
        self.frames.insert(code.clone(), frames.clone());
        frames
    }

    /// The user's frames of a stack, innermost first.
    pub fn callers(&mut self, stack: &[CodeAddress]) -> Vec<Frame> {
        let mut frames = self.stack(stack.iter().filter(|code| !code.is_mpi()));
        frames.retain(Frame::is_users);
        frames
    }

    /// All frames of a stack, up to the program's main function.
    pub fn stack<'a>(&mut self, stack: impl IntoIterator<Item = &'a CodeAddress>) -> Vec<Frame> {
        let mut frames = Vec::<Frame>::new();
        for frame in stack.into_iter().flat_map(|code| self.frames(code)) {
            if frame.function == "main" {
                // In Fortran and Rust it is the compiler's.
                let is_fortran = |it: &Frame| {
                    let extension = it.file.as_ref().and_then(|it| it.rsplit_once('.'));
                    it.function == "main program"
                        || extension.is_some_and(|(_, it)| it.starts_with(['f', 'F']))
                };
                let is_made = frames.last().is_some_and(|it| {
                    it.function.starts_with("std::rt::")
                        || is_fortran(it) && (is_fortran(&frame) || it.line.is_none())
                });
                frames.extend((!is_made).then_some(frame));
                break;
            }
            frames.push(frame);
        }
        frames
    }

    /// The stack of a thread that stands still, innermost first. Code from no file has an empty
    /// [`CodeAddress::object`].
    pub fn unwind(&mut self, map: &ObjectMap, memory: &Memory, top: Registers) -> Vec<CodeAddress> {
        let mut stack = Vec::new();
        let mut frame = Caller {
            registers: top,
            is_interrupted: true,
        };
        while let Some(counter) = frame.registers.0[COUNTER].filter(|_| stack.len() < MOST_FRAMES) {
            let registers = frame.registers;
            let code = match frame.is_interrupted {
                true => map.locate(counter),
                false if counter == 0 => break,
                false => map.locate_call(counter),
            };
            let by_table = code.as_ref().and_then(|code| {
                let (file, address) = self.find(code)?;
                unwind::by_table(&file.parse()?, address, &registers, memory)
            });
            frame = by_table.unwrap_or_else(|| {
                let returns_to_code = |it: &Registers| {
                    it.0[COUNTER].is_some_and(|counter| map.locate_call(counter).is_some())
                };
                let entered = Some(unwind::at_entry(&registers, memory))
                    .filter(|it| frame.is_interrupted && returns_to_code(it));
                Caller {
                    registers: entered
                        .unwrap_or_else(|| unwind::by_frame_pointer(&registers, memory)),
                    is_interrupted: false,
                }
            });
            stack.push(code.unwrap_or(CodeAddress {
                object: String::new(),
                offset: counter,
            }));
            let place = |it: &Registers| (it.0[COUNTER], it.stack_pointer());
            if place(&frame.registers) == place(&registers) || registers.stack_pointer().is_none() {
                break;
            }
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn names_of_own_stack() -> [Vec<String>; 2] {
        let (pid, mut symbolizer) = (std::process::id(), Symbolizer::default());
        let map = ObjectMap::of_process(pid).unwrap();
        let mut room = [0; 64];
        let captured = crate::capture(&mut room).iter();
        let captured = Vec::from_iter(captured.filter_map(|&it| map.locate_call(it as u64)));

        let mut context = std::mem::MaybeUninit::<libc::ucontext_t>::zeroed();
        // SAFETY: it only stores the registers.
        unsafe { libc::getcontext(context.as_mut_ptr()) };
        let memory = Memory::of_process(pid).unwrap();
        let top = Registers::of_context(&memory, context.as_ptr() as u64);
        let unwound = symbolizer.unwind(&map, &memory, top);
        [captured, unwound].map(|stack| {
            let names = symbolizer.stack(&stack).into_iter().map(|it| it.function);
            (names.skip_while(|name| !name.ends_with("::names_of_own_stack"))).collect()
        })
    }

    #[test]
    fn unwinding_from_outside_agrees_with_the_c_library() {
        let [captured, unwound] = names_of_own_stack();
        assert!(
            captured[1].contains("::unwinding_from_outside"),
            "{captured:?}"
        );
        assert_eq!(captured, unwound);
    }
}
