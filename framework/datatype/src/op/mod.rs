//! Reduction operations. A call resolves its [`Op`] for a datatype once, which picks a `kernel`,
//! and then applies the resulting [`Reducer`] to the data.

mod kernel;
mod loops;
mod number;
mod reducer;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;
use std::sync::Arc;

pub use reducer::Reducer;

use crate::Datatype;
use crate::builtin::{Builtin, with_builtins};

macro_rules! constants {
    ($($variant:ident $constant:ident $name:literal;)*) => {
        impl Op {
            $(
                #[doc = concat!("`", $name, "`.")]
                pub const $constant: Self = Self(Repr::Builtin(Builtin::$variant));
            )*
        }

        static OPS: [Op; Builtin::ALL.len()] = [$(Op::$constant),*];
    };
}
with_builtins!(constants);

impl Builtin {
    /// This operation as an [`Op`].
    #[inline]
    pub fn op(self) -> &'static Op {
        &OPS[self as usize]
    }
}

/// A user's operation: `(input, inout, count, datatype)` sets `inout = input op inout`.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

/// A predefined or user-defined operation. Cloning is cheap.
#[derive(Clone)]
pub struct Op(Repr);

#[derive(Clone)]
enum Repr {
    Builtin(Builtin),
    User {
        function: Arc<UserFunction>,
        commutative: bool,
    },
}

impl Op {
    /// An operation that calls `function`, as described at [`UserFunction`].
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Self {
        Self(Repr::User {
            function: Arc::new(function),
            commutative,
        })
    }

    /// A copy of a user's operation that owns `value`, until the last reducer made from it is gone.
    /// A predefined operation can own nothing, and drops it; see [`Reducer::keeping`].
    pub fn keeping(&self, value: impl Send + Sync + 'static) -> Self {
        let Repr::User {
            function,
            commutative,
        } = self.0.clone()
        else {
            return self.clone();
        };
        Self::user(commutative, move |input, inout, count, datatype| {
            let _kept = &value;
            function(input, inout, count, datatype)
        })
    }

    /// Which predefined operation this is, if it is one.
    #[inline]
    pub fn as_builtin(&self) -> Option<Builtin> {
        match self.0 {
            Repr::Builtin(builtin) => Some(builtin),
            Repr::User { .. } => None,
        }
    }

    /// Whether operands may be swapped.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match self.0 {
            Repr::Builtin(builtin) => !matches!(builtin, Builtin::Replace | Builtin::NoOp),
            Repr::User { commutative, .. } => commutative,
        }
    }
}

impl From<Builtin> for Op {
    #[inline]
    fn from(builtin: Builtin) -> Self {
        Self(Repr::Builtin(builtin))
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_builtin().map_or("a user operation", Builtin::name))
    }
}
