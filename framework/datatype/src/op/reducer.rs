//! An operation resolved for one datatype.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::kernel;
use super::loops::Kernel;
use super::{Builtin, Op, Repr, UserFunction};
use crate::buffer::STAGE;
use crate::{Buffer, Datatype, Error, Predefined, Result};

/// An operation ready to run on elements of one datatype.
///
/// Pointers are base addresses of elements laid out as the datatype says, except in the methods
/// that name packed operands.
#[derive(Clone)]
pub struct Reducer {
    action: Action,
    datatype: Datatype,
    commutative: bool,
}

#[derive(Clone)]
enum Action {
    Kernel(Kernel),
    User(Arc<UserFunction>),
}

/// The strictest alignment that the operands of a user's function keep.
const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached by pointer")] [u8; LINE]);

impl Op {
    /// Resolves the operation for `datatype`; the same as [`Reducer::new`].
    #[inline]
    pub fn reducer(&self, datatype: &Datatype) -> Result<Reducer> {
        Reducer::new(self, datatype)
    }
}

impl Reducer {
    /// Resolves `op`. A predefined operation accepts a derived type whose data all has one
    /// predefined type on which it is defined.
    #[inline(always)]
    pub fn new(op: &Op, datatype: &Datatype) -> Result<Self> {
        let action = match &op.0 {
            Repr::User { function, .. } => Action::User(function.clone()),
            Repr::Builtin(Builtin::Replace) => Action::Kernel(kernel::first),
            Repr::Builtin(Builtin::NoOp) => Action::Kernel(kernel::second),
            &Repr::Builtin(op) => {
                let named = datatype.uniform();
                let kernel = named.and_then(|named| kernel::select(op, named));
                Action::Kernel(kernel.ok_or_else(|| Error::Undefined {
                    op,
                    datatype: named.map_or("a type that mixes basic types", Predefined::name),
                })?)
            }
        };
        Ok(Self {
            action,
            datatype: datatype.clone(),
            commutative: op.is_commutative(),
        })
    }

    /// A reducer that does the same, and owns `value` until its last clone is gone. Like a user's
    /// operation, it takes no packed operands.
    pub fn keeping(self, value: impl Send + Sync + 'static) -> Self {
        let inner = self.clone();
        let action = Action::User(Arc::new(move |input, inout, count, _| {
            let _kept = &value;
            // SAFETY: only `combine` calls this, with operands that its caller vouched for.
            unsafe { inner.apply(input, inout, count) }
        }));
        Self { action, ..self }
    }

    /// The type of the operands.
    #[inline]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// Whether it runs no code but the library's.
    #[inline]
    pub fn is_predefined(&self) -> bool {
        matches!(self.action, Action::Kernel(_))
    }

    /// Whether operands may be swapped.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Sets `inout = input op inout`.
    ///
    /// # Safety
    /// Both must hold `count` elements and must not overlap; `inout` must be writable.
    #[inline]
    pub unsafe fn apply(&self, input: *const u8, inout: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.combine(input, inout, inout, count) }
    }

    /// Sets `out = a op b`.
    ///
    /// # Safety
    /// All must hold `count` elements. `out` must be writable, and either be exactly `a` or `b`
    /// or overlap neither.
    #[inline]
    pub unsafe fn combine(&self, a: *const u8, b: *const u8, out: *mut u8, count: usize) {
        // SAFETY: the caller's promise; contiguous data is its own packed form.
        unsafe {
            match &self.action {
                Action::Kernel(kernel) if self.datatype.is_contiguous() => {
                    let start = self.datatype.true_lower_bound();
                    let (a, b) = (a.wrapping_offset(start), b.wrapping_offset(start));
                    kernel(
                        a,
                        b,
                        out.wrapping_offset(start),
                        count * self.datatype.size(),
                    );
                }
                Action::Kernel(kernel) => {
                    let [a, b, out] = [a, b, out].map(|base| self.buffer(base, count));
                    self.staged(*kernel, &a, &b, &out, 0);
                }
                Action::User(function) => self.call(&**function, a, b, out, count),
            }
        }
    }

    /// Sets `target = input op target` for the packed bytes of `target` from `offset`, as a
    /// one-sided accumulate does. Both ends of the range must fall between basic elements.
    ///
    /// # Safety
    /// That range of `target` must be writable and must not overlap `input`.
    ///
    /// # Panics
    /// If the operation is a user's.
    pub unsafe fn apply_packed(&self, input: &[u8], target: &Buffer, offset: usize) {
        let Action::Kernel(kernel) = self.action else {
            panic!("a user operation cannot take packed operands");
        };
        // SAFETY: the caller's promise; `staged` only reads its first operand.
        unsafe {
            if let Some(start) = target.as_contiguous() {
                return kernel(
                    input.as_ptr(),
                    start.add(offset),
                    start.add(offset),
                    input.len(),
                );
            }
            let input = Buffer::contiguous(input.as_ptr().cast_mut(), input.len());
            self.staged(kernel, &input, target, target, offset);
        }
    }

    fn buffer(&self, base: *const u8, count: usize) -> Buffer {
        Buffer::typed(base.cast_mut(), count, &self.datatype)
    }

    /// Runs `kernel` on packed copies of all of `a`, and of `b` and `out` from `offset`.
    unsafe fn staged(&self, kernel: Kernel, a: &Buffer, b: &Buffer, out: &Buffer, offset: usize) {
        let unit = self.datatype.uniform().map_or(1, Predefined::size).max(1);
        let chunk = STAGE - STAGE % unit;
        let mut stages = [MaybeUninit::<[u8; STAGE]>::uninit(); 2];
        let [left, right] = stages
            .each_mut()
            .map(|stage| stage.as_mut_ptr().cast::<u8>());
        for done in (0..a.len()).step_by(chunk) {
            let len = chunk.min(a.len() - done);
            // SAFETY: `len` fits the stages, and the caller vouches for the three buffers.
            unsafe {
                a.pack_raw(done, left, len);
                b.pack_raw(offset + done, right, len);
                kernel(left, right, right, len);
                out.unpack_raw(offset + done, right, len);
            }
        }
    }

    /// Makes a three-address operation of a user's two-address function.
    unsafe fn call(
        &self,
        function: &UserFunction,
        a: *const u8,
        b: *const u8,
        out: *mut u8,
        count: usize,
    ) {
        let copy = |from: *const u8, to: *mut u8| {
            // SAFETY: it is given only operands and scratch space of `count` elements.
            unsafe { self.buffer(from, count).copy_to(&self.buffer(to, count)) }
        };
        if count == 0 {
        } else if b == out {
            function(a, out, count, &self.datatype);
        } else if a != out {
            copy(b, out);
            function(a, out, count, &self.datatype);
        } else {
            // Operands keep their order even if they commute, so every rank gets the same bits.
            let (start, len) = self.datatype.span(count);
            // The spare lines keep the elements' alignment, and cover a last structure's padding,
            // which the function may assign.
            let mut scratch = vec![Line([0; LINE]); len.div_ceil(LINE) + 2];
            let aligned_start = start & !(LINE as isize - 1);
            let base = scratch
                .as_mut_ptr()
                .cast::<u8>()
                .wrapping_offset(-aligned_start);
            copy(b, base);
            function(a, base, count, &self.datatype);
            copy(base, out);
        }
    }
}

impl std::fmt::Debug for Reducer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a reduction of {:?}", self.datatype)
    }
}
