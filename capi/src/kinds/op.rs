//! Handles of reduction operations.

use trunkline::raw::datatype::{self as raw, Builtin};
use trunkline::raw::{Class, Result};

use super::datatype::named;
use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Input, Output};
use crate::handles::Table;

handle_kind!(Op, raw::Op, OP_NULL, Class::Op, "operation");

/// The operations that the program defined.
pub static OPS: Table<raw::Op> = Table::new();

/// The predefined operations, by their handle's distance from the first.
const fn builtins(abi: Abi) -> [Option<Builtin>; 32] {
    let mut table = [None; 32];
    let mut rest = Builtin::ALL;
    while let [builtin, others @ ..] = rest {
        if let Some(handle) = named(OP_HANDLES, builtin.name()) {
            table[(abi.value(handle) - first(abi)) as usize] = Some(*builtin);
        }
        rest = others;
    }
    table
}

const fn first(abi: Abi) -> Word {
    abi.value(SUM) & !31
}

impl Input for Op {
    type Value = &'static raw::Op;

    #[inline(always)]
    fn read(arg: Arg) -> Result<Self::Value> {
        static BUILTINS: [[Option<Builtin>; 32]; Abi::COLUMNS.len()] = [
            builtins(Abi::Mpich),
            builtins(Abi::Standard),
            builtins(Abi::OpenMpi),
        ];
        match BUILTINS[arg.abi().column()].get(arg.word.wrapping_sub(first(arg.abi())) as usize) {
            Some(Some(builtin)) => Ok(builtin.op()),
            _ => OPS.get(arg),
        }
    }
}

impl Output<raw::Op> for Op {
    fn word(_: Arg, op: raw::Op) -> Result<Word> {
        OPS.insert(op)
    }
}
