//! How the choice buffers of `mpi_f08`, which may be array sections with gaps, reach C.
//!
//! They come in gfortran's own descriptors, as in MPICH. `BIND(C)` would give standard ones, but
//! gfortran 12 leaves the strides in those unset for an array that `a = reshape(...)` allocated.

use crate::functions::Function;
use crate::kinds::Parameter;

/// What a wrapper does with a section that has gaps.
pub enum Passing<'a> {
    /// Passes the address of its first element; the call accesses no data.
    Address,
    /// Refuses it unless this count and datatype, as C expressions, end before the first gap.
    Contiguous(&'static str),
    /// Replaces the parameters `count` and `datatype` by ones that skip the gaps.
    Described {
        /// How many times they repeat, as a C expression.
        partitions: &'static str,
        count: &'a str,
        datatype: &'a str,
    },
    /// Passes a copy, which is written back when the call or its request ends. A split collective
    /// needs no more, since it moves all its data in `_begin`.
    Staged,
}

impl<'a> Passing<'a> {
    pub fn of(function: &'a Function, buffer: &Parameter) -> Self {
        let group = (function.arguments.iter()).find(|each| each.parameters[0].name == buffer.name);
        let (kind, group) = group.map_or(("", &[][..]), |each| (&each.kind, &each.parameters));
        let is_message = ["outgoing", "incoming"].contains(&kind) || has(function, "win");
        let described =
            |partitions, count: &'a Parameter, datatype: &'a Parameter| Self::Described {
                partitions,
                count: &count.name,
                datatype: &datatype.name,
            };
        match (function.name.trim_start_matches("MPI_"), group) {
            (_, [_, count, datatype]) if is_message => described("1", count, datatype),
            ("Psend_init" | "Precv_init", [_, _, count, datatype]) => {
                described("*partitions", count, datatype)
            }
            ("Fetch_and_op" | "Compare_and_swap", _) => Self::Contiguous("1, *datatype"),
            (name, _) if name == "Win_create" || name.contains("attach") => {
                Self::Contiguous("*size, MPI_BYTE")
            }
            ("Address" | "Get_address" | "Free_mem" | "Win_detach", _) => Self::Address,
            (name, _) if name.ends_with("_end") => Self::Address,
            _ => Self::Staged,
        }
    }
}

fn has(function: &Function, kind: &str) -> bool {
    function.parameters().any(|each| each.kind == kind)
}

pub fn is_buffer(parameter: &Parameter) -> bool {
    ["buffer", "const_buffer"].contains(&parameter.kind.as_str())
}

pub fn has_buffers(function: &Function) -> bool {
    function.parameters().any(is_buffer)
}

/// Whether a buffer's address matters after the call has returned.
pub fn keeps_buffers(function: &Function) -> bool {
    let goes_on =
        has(function, "request") || has(function, "win") || function.name.ends_with("_begin");
    let mut buffers = function.parameters().filter(|each| is_buffer(each));
    buffers.any(|buffer| match Passing::of(function, buffer) {
        Passing::Address | Passing::Contiguous(_) => true,
        Passing::Described { .. } | Passing::Staged => goes_on,
    })
}

/// The handle whose error handler is told of a refused section, as a C expression.
pub fn owner(function: &Function) -> String {
    let mut inputs = function.parameters().filter(|each| !each.is_indirect());
    let owner = inputs.find(|each| ["comm", "win", "session"].contains(&each.kind.as_str()));
    owner.map_or("MPI_COMM_NULL".to_owned(), |each| format!("*{}", each.name))
}
