//! The standard's predefined reduction operations, by name. `op` gives them their arithmetic.

/// Passes the table of predefined operations to the macro `$define`.
macro_rules! with_builtins {
    ($define:ident) => {
        $define! {
            Max MAX "MPI_MAX";
            Min MIN "MPI_MIN";
            Sum SUM "MPI_SUM";
            Prod PROD "MPI_PROD";
            Land LAND "MPI_LAND";
            Band BAND "MPI_BAND";
            Lor LOR "MPI_LOR";
            Bor BOR "MPI_BOR";
            Lxor LXOR "MPI_LXOR";
            Bxor BXOR "MPI_BXOR";
            Minloc MINLOC "MPI_MINLOC";
            Maxloc MAXLOC "MPI_MAXLOC";
            Replace REPLACE "MPI_REPLACE";
            NoOp NO_OP "MPI_NO_OP";
        }
    };
}
pub(crate) use with_builtins;

macro_rules! builtins {
    ($($variant:ident $constant:ident $name:literal;)*) => {
        /// A predefined operation. `as usize` gives its index in [`Builtin::ALL`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Builtin {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Builtin {
            /// Every predefined operation.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The standard's name, such as `MPI_SUM`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}
with_builtins!(builtins);
