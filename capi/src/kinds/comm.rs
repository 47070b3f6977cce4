//! Handles of communicators, groups and sessions.

use std::sync::{Arc, LazyLock};

use trunkline::raw::{self, Class, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Input, Output};
use crate::handles::{Reserved, Table};

handle_kind!(Comm, Arc<raw::Comm>, COMM_NULL, Class::Comm, "communicator");
handle_kind!(Group, raw::Group, GROUP_NULL, Class::Group, "group");
handle_kind!(
    Session,
    raw::Session,
    SESSION_NULL,
    Class::Session,
    "session"
);

pub static COMMS: Table<Arc<raw::Comm>> = Table::new();
pub static GROUPS: Table<raw::Group> = Table::new();
table_kind!(Session, raw::Session, SESSIONS);

#[inline(always)]
fn predefined_comm(abi: Abi, handle: Word) -> Option<Result<&'static Arc<raw::Comm>>> {
    if handle == abi.value(COMM_WORLD) {
        Some(raw::world())
    } else {
        (handle == abi.value(COMM_SELF)).then(raw::comm_self)
    }
}

#[inline]
pub fn find_comm(abi: Abi, handle: Word) -> Option<&'static Arc<raw::Comm>> {
    predefined_comm(abi, handle).map_or_else(|| COMMS.find(handle), Result::ok)
}

impl Input for Comm {
    type Value = &'static Arc<raw::Comm>;

    #[inline(always)]
    fn read(arg: Arg) -> Result<Self::Value> {
        predefined_comm(arg.abi(), arg.word).unwrap_or_else(|| COMMS.get(arg))
    }
}

impl Output<Arc<raw::Comm>> for Comm {
    fn word(_: Arg, comm: Arc<raw::Comm>) -> Result<Word> {
        COMMS.insert_with(|handle| {
            comm.set_handle(handle as usize);
            comm
        })
    }
}

impl Output<&Reserved> for Comm {
    fn word(_: Arg, reserved: &Reserved) -> Result<Word> {
        Ok(reserved.handle())
    }
}

impl Output<Option<Arc<raw::Comm>>> for Comm {
    fn word(destination: Arg, comm: Option<Arc<raw::Comm>>) -> Result<Word> {
        match comm {
            Some(comm) => Self::word(destination, comm),
            None => Self::word(destination, super::Null),
        }
    }
}

impl Input for Group {
    type Value = &'static raw::Group;

    fn read(arg: Arg) -> Result<Self::Value> {
        static EMPTY: LazyLock<raw::Group> = LazyLock::new(raw::Group::default);
        if arg.is(GROUP_EMPTY) {
            Ok(&EMPTY)
        } else {
            GROUPS.get(arg)
        }
    }
}

impl Output<raw::Group> for Group {
    fn word(destination: Arg, group: raw::Group) -> Result<Word> {
        match group.size() {
            0 => Ok(destination.abi().value(GROUP_EMPTY)),
            _ => GROUPS.insert(group),
        }
    }
}

impl Output<&raw::Group> for Group {
    fn word(destination: Arg, group: &raw::Group) -> Result<Word> {
        Self::word(destination, group.clone())
    }
}

enumeration!(Comparison, raw::Comparison, Class::Arg, {
    IDENT => raw::Comparison::Identical,
    CONGRUENT => raw::Comparison::Congruent,
    SIMILAR => raw::Comparison::Similar,
    UNEQUAL => raw::Comparison::Unequal,
});

enumeration!(SplitType, Option<raw::SplitType>, Class::Arg, {
    COMM_TYPE_SHARED => Some(raw::SplitType::Shared),
    COMM_TYPE_HW_GUIDED => Some(raw::SplitType::HardwareGuided),
    COMM_TYPE_HW_UNGUIDED => Some(raw::SplitType::HardwareUnguided),
    COMM_TYPE_RESOURCE_GUIDED => Some(raw::SplitType::ResourceGuided),
    UNDEFINED => None,
});

enumeration!(ThreadLevel, raw::ThreadLevel, Class::Arg, {
    THREAD_SINGLE => raw::ThreadLevel::Single,
    THREAD_FUNNELED => raw::ThreadLevel::Funneled,
    THREAD_SERIALIZED => raw::ThreadLevel::Serialized,
    THREAD_MULTIPLE => raw::ThreadLevel::Multiple,
});
