//! The registers of a thread, under the numbers that unwinding tables use for them.

use std::mem::offset_of;

use crate::memory::Memory;

#[cfg(target_arch = "x86_64")]
mod machine {
    pub const STACK_POINTER: usize = 7;
    pub const FRAME_POINTER: usize = 6;
    pub const COUNTER: usize = 16;
    /// Calls leave the return address on the stack.
    pub const LINK: Option<usize> = None;
    /// For each register, its place in a signal's context, and in what `ptrace` gives.
    pub const IN_CONTEXT: &[usize] = &[13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    pub const IN_TRACE: &[usize] = &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
}

#[cfg(target_arch = "aarch64")]
mod machine {
    pub const STACK_POINTER: usize = 31;
    pub const FRAME_POINTER: usize = 29;
    pub const COUNTER: usize = 32;
    pub const LINK: Option<usize> = Some(30);
    pub const IN_CONTEXT: &[usize] = &counting_from(1);
    pub const IN_TRACE: &[usize] = &counting_from(0);

    const fn counting_from(first: usize) -> [usize; 33] {
        let (mut places, mut register) = ([0; 33], 0);
        while register < places.len() {
            places[register] = first + register;
            register += 1;
        }
        places
    }
}

/// Stacks are not unwound on other processors.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod machine {
    pub const STACK_POINTER: usize = 0;
    pub const FRAME_POINTER: usize = 1;
    pub const COUNTER: usize = 2;
    pub const LINK: Option<usize> = None;
    pub const IN_CONTEXT: &[usize] = &[];
    pub const IN_TRACE: &[usize] = &[];
}

pub(crate) use machine::{COUNTER, FRAME_POINTER, LINK, STACK_POINTER};

/// Those that are known.
#[derive(Clone, Copy)]
pub struct Registers(pub(crate) [Option<u64>; COUNTER + 1]);

impl Registers {
    fn gather(places: &[usize], word: impl Fn(usize) -> Option<u64>) -> Self {
        Self(std::array::from_fn(|number| word(*places.get(number)?)))
    }

    /// From the `ucontext_t` at an address.
    pub fn of_context(memory: &Memory, context: u64) -> Self {
        let start = offset_of!(libc::ucontext_t, uc_mcontext);
        Self::gather(machine::IN_CONTEXT, |place| {
            memory.word(context, (start + 8 * place) as u64)
        })
    }

    /// From what `PTRACE_GETREGSET` gives for `NT_PRSTATUS`.
    pub fn of_trace(words: &[u64]) -> Self {
        Self::gather(machine::IN_TRACE, |place| words.get(place).copied())
    }

    /// From the two that `/proc/PID/syscall` shows.
    pub fn of_system_call(stack_pointer: u64, counter: u64) -> Self {
        let mut registers = [None; COUNTER + 1];
        (registers[STACK_POINTER], registers[COUNTER]) = (Some(stack_pointer), Some(counter));
        Self(registers)
    }

    /// The top of the stack.
    pub fn stack_pointer(&self) -> Option<u64> {
        self.0[STACK_POINTER]
    }

    pub(crate) fn get(&self, number: u16) -> Option<u64> {
        *self.0.get(usize::from(number))?
    }
}
