//! Fortran's array sections with gaps, such as `a(1,:)`, for `libmpifort`.
//!
//! A call's count and datatype apply to the section's elements as if they lay side by side. Where
//! one count and datatype describe a buffer, they are replaced by a datatype that skips the gaps
//! (`shape`). Other calls work on a copy (`stage`). `fortran/sections.c` is the caller.

mod shape;
mod stage;

use std::ffi::{CStr, c_char};
use std::mem;

use trunkline::raw::{self, Class, Datatype, Error, Result};

use self::shape::{Dimension, Shape};
use self::stage::{Stage, Staged};
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Call, Output, Slot};
use crate::kinds::{self, SESSIONS, WINDOWS, committed};
use crate::raise::{Owner, raise};

const MAX_RANK: usize = 15;

/// An array section that has elements.
#[repr(C)]
struct Section {
    base: *mut u8,
    element_size: usize,
    rank: usize,
    dimensions: [Dimension; MAX_RANK],
}

impl Section {
    fn shape(&self) -> Shape {
        Shape::new(self.element_size, &self.dimensions[..self.rank])
    }
}

/// The count and datatype of a buffer.
#[repr(C)]
struct Message {
    count: i64,
    datatype: u32,
    /// Whether the caller must free `datatype`.
    is_owned: bool,
}

impl Message {
    /// `None` if it has no data, or is invalid, which the call itself will report.
    fn elements(&self) -> Option<(usize, &'static Datatype)> {
        let datatype = committed(argument(self.datatype.into())).ok()?;
        let count = usize::try_from(self.count).ok()?;
        (count > 0 && datatype.size() > 0).then_some((count, datatype))
    }
}

/// Where a section was passed.
#[repr(C)]
struct Site {
    function: *const c_char,
    parameter: *const c_char,
    /// The handle of the call's communicator, window or session.
    owner: u32,
}

impl Site {
    /// The code of `outcome`, whose message continues "the argument is a section ...".
    fn report(&self, outcome: Result<()>) -> i32 {
        let Err(error) = outcome else { return 0 };
        // SAFETY: both are string literals of `libmpifort`.
        let [function, parameter] =
            [self.function, self.parameter].map(|name| unsafe { CStr::from_ptr(name) });
        let owner = match Word::from(self.owner) {
            handle if WINDOWS.find(handle).is_some() => Owner::Win(handle),
            handle if SESSIONS.find(handle).is_some() => Owner::Session(handle),
            handle => Owner::Comm(handle),
        };
        let (parameter, complaint) = (parameter.to_string_lossy(), error.message());
        let message = format!("argument '{parameter}' is an array section with gaps; {complaint}");
        let error = Error::new(error.class(), message);
        raise(Abi::Mpich, &function.to_string_lossy(), owner, error)
    }
}

/// A handle, or the address of one that `libmpifort` lends for the call.
fn argument(word: Word) -> Arg {
    let call = Call {
        abi: Abi::Mpich,
        large: false,
    };
    // SAFETY: `word` is no address, or a valid one.
    unsafe { Arg::new(call, "", word, false) }
}

/// Makes `message`, which is each of so many `partitions`, skip the section's gaps.
#[unsafe(export_name = "MPIR_Fortran_describe_section")]
extern "C" fn describe(
    section: &Section,
    message: &mut Message,
    partitions: i32,
    site: &Site,
) -> i32 {
    let (Some((count, datatype)), 1..) = (message.elements(), partitions) else {
        return 0;
    };
    let described = (section.shape()).partition(partitions as usize, count, datatype);
    site.report(described.and_then(|datatype| {
        datatype.commit();
        *message = Message {
            count: 1,
            datatype: kinds::Datatype::word(argument(0), datatype)? as u32,
            is_owned: true,
        };
        Ok(())
    }))
}

/// Refuses a section in which `message` would reach a gap.
#[unsafe(export_name = "MPIR_Fortran_require_contiguous")]
extern "C" fn require_contiguous(section: &Section, message: &Message, site: &Site) -> i32 {
    let needed = (message.elements()).map_or(0, |(count, datatype)| datatype.span(count).1);
    let adjacent = section.shape().run();
    site.report(if needed <= adjacent {
        Ok(())
    } else {
        let complaint = format!(
            "the call needs {needed} adjacent bytes, but a gap follows {adjacent}; pass a contiguous array"
        );
        Err(Error::new(Class::Buffer, complaint))
    })
}

/// The copies that one call works on; null in C while there is none.
type Stages = Option<Box<Vec<Stage>>>;

/// Adds a copy of `section` to `stages`, and returns its address.
#[unsafe(export_name = "MPIR_Fortran_stage_section")]
extern "C" fn stage(section: &Section, is_written: bool, stages: &mut Stages) -> *mut u8 {
    // SAFETY: the section is the buffer of a call, and `stages` ends with that call's operation.
    let stage = unsafe { Stage::new(section.base, section.shape(), is_written) };
    let address = stage.address();
    stages.get_or_insert_default().push(stage);
    address
}

/// Writes the copies back and frees them: now, or when the request at `request` ends if that is
/// not null.
#[unsafe(export_name = "MPIR_Fortran_unstage")]
extern "C" fn unstage(stages: &mut Stages, request: *mut u32) -> i32 {
    let stages = *stages.take().unwrap_or_default();
    if request.is_null() {
        stages.iter().for_each(Stage::store);
        return 0;
    }
    let slot = Slot::<kinds::Request>::new(argument(request as Word));
    let replaced = kinds::Request::with(&slot, mem::take)
        .and_then(|request| slot.set(raw::Request::new(Staged::new(request, stages))));
    replaced.map_or_else(
        |error| raise(Abi::Mpich, "mpi_f08", Owner::Nobody, error),
        |()| 0,
    )
}
