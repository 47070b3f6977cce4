//! Handles of windows, and the other arguments of one-sided calls.

use std::ops::Deref;
use std::sync::Arc;

use trunkline::raw::{self, Class, Flavor, LockKind, Result};

use super::{Aint, Count, Dest, committed_for};
use crate::abi::constants::*;
use crate::abi::{Constant, Word};
use crate::argument::{Arg, Input, Kind, Output};
use crate::handles::Table;

handle_kind!(Win, OpenWindow, WIN_NULL, Class::Win, "window");

pub static WINDOWS: Table<OpenWindow> = Table::new();

/// A window, and the values that its predefined attributes point to.
pub struct OpenWindow {
    window: Arc<raw::Window>,
    size: isize,
    unit: i32,
    flavor: i32,
    model: i32,
}

impl Deref for OpenWindow {
    type Target = Arc<raw::Window>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.window
    }
}

impl OpenWindow {
    /// The attribute under `key`, if that is a predefined one.
    pub fn predefined(&self, key: Arg) -> Option<usize> {
        let attributes = [
            (WIN_BASE, self.local().base),
            (WIN_SIZE, &raw const self.size as usize),
            (WIN_DISP_UNIT, &raw const self.unit as usize),
            (WIN_CREATE_FLAVOR, &raw const self.flavor as usize),
            (WIN_MODEL, &raw const self.model as usize),
        ];
        attributes
            .into_iter()
            .find_map(|(constant, value)| key.is(constant).then_some(value))
    }
}

impl Input for Win {
    type Value = &'static OpenWindow;

    #[inline(always)]
    fn read(arg: Arg) -> Result<Self::Value> {
        WINDOWS.get(arg)
    }
}

impl Output<raw::Window> for Win {
    fn word(destination: Arg, window: raw::Window) -> Result<Word> {
        let value = |constant| destination.abi().value(constant) as i32;
        let flavor = value(match window.flavor() {
            Flavor::Create => WIN_FLAVOR_CREATE,
            Flavor::Allocate => WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => WIN_FLAVOR_SHARED,
            Flavor::Dynamic => WIN_FLAVOR_DYNAMIC,
        });
        let (size, unit) = (window.local().len as isize, window.local().unit as i32);
        WINDOWS.insert_with(|handle| {
            window.comm().set_handle(handle as usize);
            OpenWindow {
                window: Arc::new(window),
                size,
                unit,
                flavor,
                model: value(WIN_UNIFIED),
            }
        })
    }
}

/// The elements that an access names.
pub enum Target {}

impl Target {
    #[inline(always)]
    pub fn read(
        rank: Arg,
        displacement: Arg,
        count: Arg,
        datatype: Arg,
    ) -> Result<raw::Target<'static>> {
        Ok(raw::Target {
            rank: Dest::read(rank)?,
            displacement: Aint::read(displacement)?,
            count: Count::read(count)?,
            datatype: committed_for(Count::read(count)?, datatype)?,
        })
    }
}

/// What a program promises to a synchronising call.
#[derive(Clone, Copy)]
pub struct Assertion(Arg);

impl Kind for Assertion {}

impl Input for Assertion {
    type Value = Self;

    fn read(arg: Arg) -> Result<Self> {
        let modes = [
            MODE_NOCHECK,
            MODE_NOSTORE,
            MODE_NOPUT,
            MODE_NOPRECEDE,
            MODE_NOSUCCEED,
        ];
        match modes
            .into_iter()
            .fold(arg.word, |rest, mode| rest & !arg.abi().value(mode))
        {
            0 => Ok(Self(arg)),
            _ => Err(arg.invalid(Class::Assert, "may combine only the MPI_MODE_NO* constants")),
        }
    }
}

impl Assertion {
    pub fn has(self, mode: Constant) -> bool {
        self.0.word & self.0.abi().value(mode) != 0
    }
}

enumeration!(LockType, LockKind, Class::Locktype, {
    LOCK_SHARED => LockKind::Shared,
    LOCK_EXCLUSIVE => LockKind::Exclusive,
});
