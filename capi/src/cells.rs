//! The values of attributes that Fortran sets, of which C is given the address.
//!
//! A cell lasts while any attribute holds its address, whichever language stored it there. Cells
//! lie in an array of their own, so that no pointer of the program's is ever taken for one.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicIsize, AtomicU32};

use crate::handles::lock;
use crate::slots::{INLINE, Slots, Vacancies};

/// Other threads learn a cell's address through the lock of an object's attributes, which orders
/// its fields.
#[derive(Default)]
#[repr(C)]
struct Cell {
    /// After `MPI_ATTR_PUT`, C reads an `int` here, which is right on little-endian machines.
    value: AtomicIsize,
    keyval: AtomicI32,
    holds: AtomicU32,
}

static CELLS: Slots<Cell> = Slots::new(
    [const {
        Cell {
            value: AtomicIsize::new(0),
            keyval: AtomicI32::new(0),
            holds: AtomicU32::new(0),
        }
    }; INLINE],
);
static VACANCIES: Mutex<Vacancies> = Mutex::new(Vacancies::ALL);

/// Notes that one more attribute has this value.
pub fn hold(attribute: usize) {
    if let Some((_, cell)) = CELLS.at_address(attribute) {
        cell.holds.fetch_add(1, Relaxed);
    }
}

/// Undoes one [`hold`].
pub fn release(attribute: usize) {
    // Pairs with itself in the other holders, whose reads then precede the cell's next use.
    if let Some((index, cell)) = CELLS.at_address(attribute)
        && cell.holds.fetch_sub(1, AcqRel) == 1
    {
        lock(&VACANCIES).give_back(index);
    }
}

/// For `libmpifort`: the attribute that stands for `value` under `keyval`; null if there is no room.
#[unsafe(export_name = "MPIR_Fortran_attribute")]
extern "C" fn create(keyval: i32, value: isize) -> *mut isize {
    let Some(index) = lock(&VACANCIES).take() else {
        return std::ptr::null_mut();
    };
    let cell = CELLS.get_or_grow(index);
    cell.keyval.store(keyval, Relaxed);
    cell.value.store(value, Relaxed);
    cell.value.as_ptr()
}

/// For `libmpifort`: whether Fortran set `attribute`. Under another key it is a pointer of C's.
#[unsafe(export_name = "MPIR_Is_fortran_attribute")]
extern "C" fn is_cell_of(keyval: i32, attribute: usize) -> bool {
    CELLS
        .at_address(attribute)
        .is_some_and(|(_, cell)| cell.keyval.load(Relaxed) == keyval)
}
