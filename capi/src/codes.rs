//! Error codes. A code is its class, except for those that programs add above `MPI_ERR_LASTCODE`.

use std::cell::RefCell;

use trunkline::raw::{Class, Error, FtClass};

use crate::abi::Abi;
use crate::abi::constants::*;

thread_local! {
    /// The code that this thread's last failed call returned, and what went wrong.
    static LAST_FAILURE: RefCell<(i32, String)> = const { RefCell::new((0, String::new())) };
}

pub fn of_class(abi: Abi, class: Class) -> i32 {
    let constant = ERROR_CLASSES
        .iter()
        .find(|constant| constant.name == class.name());
    abi.value(*constant.unwrap_or(&ERR_OTHER)) as i32
}

pub fn of_error(abi: Abi, error: &Error) -> i32 {
    let ft_code = error.ft_class().and_then(|class| of_ft_class(abi, class));
    (error.code().or(ft_code)).unwrap_or_else(|| of_class(abi, error.class()))
}

/// The standard ABI has none.
pub fn of_ft_class(abi: Abi, class: FtClass) -> Option<i32> {
    let constant = match class {
        FtClass::ProcFailed => MPIX_ERR_PROC_FAILED,
        FtClass::ProcFailedPending => MPIX_ERR_PROC_FAILED_PENDING,
        FtClass::Revoked => MPIX_ERR_REVOKED,
    };
    abi.value(constant).try_into().ok()
}

pub fn ft_class(abi: Abi, code: i32) -> Option<FtClass> {
    (FtClass::ALL.into_iter()).find(|&class| of_ft_class(abi, class) == Some(code))
}

pub fn class(abi: Abi, code: i32) -> Option<Class> {
    let name = name(abi, code)?;
    Class::ALL
        .iter()
        .copied()
        .find(|class| class.name() == name)
}

/// The name of a code that the ABI defines.
pub fn name(abi: Abi, code: i32) -> Option<&'static str> {
    let constant = ERROR_CLASSES
        .iter()
        .find(|constant| abi.value(**constant) == i64::from(code));
    let ft_name = || Some(ft_class(abi, code)?.name());
    constant.map(|constant| constant.name).or_else(ft_name)
}

/// The code of the added class or code `number`.
pub fn of_added(abi: Abi, number: u32) -> i32 {
    abi.value(ERR_LASTCODE) as i32 + 1 + number as i32
}

pub fn added(abi: Abi, code: i32) -> Option<u32> {
    u32::try_from(code.checked_sub(of_added(abi, 0))?).ok()
}

/// The outcome of a program's callback.
pub fn from_callback(code: i32) -> Result<(), Error> {
    if code == 0 {
        Ok(())
    } else {
        Err(Error::from_code(code))
    }
}

pub fn remember(code: i32, detail: String) {
    // A call made while the thread ends merely loses its detail.
    let _ = LAST_FAILURE.try_with(|last| last.replace((code, detail)));
}

/// What went wrong, if this thread's last failed call returned `code`.
pub fn detail(code: i32) -> Option<String> {
    let (last, detail) = LAST_FAILURE.try_with(|last| last.borrow().clone()).ok()?;
    (last == code && code != 0).then_some(detail)
}
