//! The [`Error`] that every call returns, and the standard's classes. Code in this crate fails with
//! the macro `fail!`.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use trunkline_framework::{self as framework, Fault, survives_deaths};

use super::Status;

/// The result of an MPI call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($variant:ident $name:literal $text:literal;)*) => {
        /// One of the standard's error classes. `as usize` gives its index in [`Class::ALL`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Class {
            $(#[doc = concat!("`MPI_ERR_", $name, "`: ", $text, ".")] $variant,)*
        }

        impl Class {
            /// Every class.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The standard's name, such as `MPI_ERR_RANK`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("MPI_ERR_", $name),)* }
            }

            /// What the class means.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

classes! {
    Buffer "BUFFER" "invalid buffer";
    Count "COUNT" "invalid count";
    Type "TYPE" "invalid datatype";
    Tag "TAG" "invalid tag";
    Comm "COMM" "invalid communicator";
    Rank "RANK" "invalid rank";
    Request "REQUEST" "invalid request";
    Root "ROOT" "invalid root";
    Group "GROUP" "invalid group";
    Op "OP" "invalid operation";
    Topology "TOPOLOGY" "invalid topology";
    Dims "DIMS" "invalid dimensions";
    Arg "ARG" "invalid argument";
    Unknown "UNKNOWN" "unknown error";
    Truncate "TRUNCATE" "the message was longer than the buffer";
    Other "OTHER" "an error of no other class";
    Intern "INTERN" "internal error";
    Pending "PENDING" "the request is still pending";
    InStatus "IN_STATUS" "the statuses hold the errors";
    Access "ACCESS" "permission denied";
    Amode "AMODE" "invalid access mode";
    Assert "ASSERT" "invalid assertion";
    BadFile "BAD_FILE" "invalid file name";
    Base "BASE" "invalid base address";
    Conversion "CONVERSION" "a data conversion failed";
    Disp "DISP" "invalid displacement";
    DupDatarep "DUP_DATAREP" "the data representation is already defined";
    FileExists "FILE_EXISTS" "the file exists";
    FileInUse "FILE_IN_USE" "the file is in use";
    File "FILE" "invalid file handle";
    InfoKey "INFO_KEY" "invalid info key";
    InfoNokey "INFO_NOKEY" "no such info key";
    InfoValue "INFO_VALUE" "invalid info value";
    Info "INFO" "invalid info object";
    Io "IO" "input or output failed";
    Keyval "KEYVAL" "invalid attribute key";
    Locktype "LOCKTYPE" "invalid lock type";
    Name "NAME" "the service name is not published";
    NoMem "NO_MEM" "out of memory";
    NotSame "NOT_SAME" "ranks disagree on a collective call";
    NoSpace "NO_SPACE" "no space left";
    NoSuchFile "NO_SUCH_FILE" "no such file";
    Port "PORT" "invalid port";
    Quota "QUOTA" "quota exceeded";
    ReadOnly "READ_ONLY" "the file is read-only";
    RmaAttach "RMA_ATTACH" "the memory cannot be attached";
    RmaConflict "RMA_CONFLICT" "accesses to a window conflict";
    RmaRange "RMA_RANGE" "the access lies outside the window";
    RmaShared "RMA_SHARED" "the memory cannot be shared";
    RmaSync "RMA_SYNC" "wrong synchronisation of a window";
    Service "SERVICE" "invalid service name";
    Size "SIZE" "invalid size";
    Spawn "SPAWN" "processes could not be started";
    UnsupportedDatarep "UNSUPPORTED_DATAREP" "unsupported data representation";
    UnsupportedOperation "UNSUPPORTED_OPERATION" "unsupported operation";
    Win "WIN" "invalid window";
    RmaFlavor "RMA_FLAVOR" "wrong kind of window";
    ProcAborted "PROC_ABORTED" "a process of a joined job has died or is cut off";
    ValueTooLarge "VALUE_TOO_LARGE" "the value is too large to return";
    Session "SESSION" "invalid session";
    Errhandler "ERRHANDLER" "invalid error handler";
    Abi "ABI" "mismatched ABI";
}

/// The error classes of User-Level Failure Mitigation. Each refines [`Class::ProcAborted`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FtClass {
    /// `MPIX_ERR_PROC_FAILED`: a process on which the call depends has died.
    ProcFailed,
    /// `MPIX_ERR_PROC_FAILED_PENDING`: a process that could have sent to a receive from any source
    /// has died. The request is still active.
    ProcFailedPending,
    /// `MPIX_ERR_REVOKED`: the communicator has been revoked.
    Revoked,
}

impl FtClass {
    /// Every class. `as usize` gives the index.
    pub const ALL: [Self; 3] = [Self::ProcFailed, Self::ProcFailedPending, Self::Revoked];

    /// Its name in C, such as `MPIX_ERR_REVOKED`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ProcFailed => "MPIX_ERR_PROC_FAILED",
            Self::ProcFailedPending => "MPIX_ERR_PROC_FAILED_PENDING",
            Self::Revoked => "MPIX_ERR_REVOKED",
        }
    }

    /// What the class means.
    pub const fn description(self) -> &'static str {
        match self {
            Self::ProcFailed => "a process has died",
            Self::ProcFailedPending => "a process has died, and the receive is still pending",
            Self::Revoked => "the communicator has been revoked",
        }
    }
}

/// Why a call failed. It is one pointer wide, so that results stay in registers.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: Class,
    ft_class: Option<FtClass>,
    message: String,
    code: Option<i32>,
    status: Option<Status>,
    comm: Option<AnyComm>,
    comm_id: Option<u32>,
}

/// An `Arc<Comm>`. Communicators are built on errors, so only they know the type.
type AnyComm = Arc<dyn Any + Send + Sync>;

/// Returns early with an error of a class and a formatted message.
macro_rules! fail {
    ($class:ident, $($message:tt)*) => {
        return Err($crate::raw::Error::new($crate::raw::Class::$class, format!($($message)*)))
    };
}
pub(crate) use fail;

impl Error {
    /// An error whose message names the value, the cause and, if there is one, the remedy.
    #[cold]
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            class,
            ft_class: (class == Class::ProcAborted && survives_deaths())
                .then_some(FtClass::ProcFailed),
            message: message.into(),
            code: None,
            status: None,
            comm: None,
            comm_id: None,
        }))
    }

    /// An error with an [`ft_class`](Self::ft_class).
    #[cold]
    pub(super) fn of_ft_class(class: FtClass, message: impl Into<String>) -> Self {
        let mut error = Self::new(Class::ProcAborted, message);
        error.0.ft_class = Some(class);
        error
    }

    /// A refused allocation, with the limit that may have refused it.
    #[cold]
    pub fn no_memory(message: String) -> Self {
        use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
        let limit = match getrlimit(Resource::RLIMIT_AS) {
            Ok((RLIM_INFINITY, _)) | Err(_) => String::new(),
            Ok((bytes, _)) => format!("; ulimit -v is {} KiB", bytes >> 10),
        };
        Self::new(Class::NoMem, message + &limit)
    }

    /// An error code in a binding's own numbering, such as a callback returns.
    pub fn from_code(code: i32) -> Self {
        let mut error = Self::new(Class::Other, format!("the program reported error {code}"));
        error.0.code = Some(code);
        error
    }

    /// The standard's class.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// Its class under ULFM, if it is about a revocation, or about a death that the job survives.
    pub fn ft_class(&self) -> Option<FtClass> {
        self.ft_cause().filter(|_| self.0.class != Class::InStatus)
    }

    /// The same, or that of the request which has failed a call that completes several.
    pub fn ft_cause(&self) -> Option<FtClass> {
        self.0.ft_class
    }

    /// Whether a request that has reported this error is still active.
    #[inline]
    pub fn leaves_pending(&self) -> bool {
        self.0.class == Class::Pending || self.ft_class() == Some(FtClass::ProcFailedPending)
    }

    /// The text, without the class.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The number given to [`from_code`](Self::from_code).
    pub fn code(&self) -> Option<i32> {
        self.0.code
    }

    /// What a failed receive still found out, such as the source of a truncated message.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }

    /// The [`id`](super::Comm::id) of a failed request's communicator, even if that is gone.
    pub fn comm_id(&self) -> Option<u32> {
        self.0.comm_id
    }

    /// Sets [`status`](Self::status).
    pub fn with_status(mut self, status: Status) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Says which of a binding's arguments was at fault.
    pub fn about(mut self, argument: &str) -> Self {
        self.0.message = format!("argument {argument}: {}", self.0.message);
        self
    }

    /// This failure of one request, as that of a call which completes several.
    pub fn in_status(mut self) -> Self {
        (self.0.class, self.0.code) = (Class::InStatus, None);
        self
    }

    pub(super) fn any_comm(&self) -> Option<&AnyComm> {
        self.0.comm.as_ref()
    }

    pub(super) fn with_comm(mut self, id: u32, comm: Option<AnyComm>) -> Self {
        (self.0.comm_id, self.0.comm) = (Some(id), comm.or(self.0.comm.take()));
        self
    }
}

/// Gives an error of the framework its class.
pub(super) fn as_class(class: Class) -> impl Fn(framework::Error) -> Error {
    move |cause| Error::new(class, cause.to_string())
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = self.ft_class().map_or(self.0.class.name(), FtClass::name);
        write!(formatter, "{} ({class})", self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

impl From<Fault> for Error {
    #[cold]
    fn from(fault: Fault) -> Self {
        let class = match fault {
            Fault::Truncated => Class::Truncate,
            Fault::REVOKED => return Self::of_ft_class(FtClass::Revoked, fault.to_string()),
            Fault::PENDING => {
                return Self::of_ft_class(FtClass::ProcFailedPending, fault.to_string());
            }
            Fault::Peer(peer)
                if peer.is_dead() || (peer.is_in_other_job() && !survives_deaths()) =>
            {
                Class::ProcAborted
            }
            // The launcher would have ended the job, or told of the death, so this one is only out of reach.
            Fault::Peer(_) => Class::Other,
        };
        Self::new(class, fault.to_string())
    }
}

impl From<framework::Error> for Error {
    fn from(cause: framework::Error) -> Self {
        Self::new(Class::Other, cause.to_string())
    }
}

impl From<trunkline_datatype::Error> for Error {
    #[cold]
    fn from(cause: trunkline_datatype::Error) -> Self {
        let class = match cause {
            trunkline_datatype::Error::Argument(_) => Class::Arg,
            trunkline_datatype::Error::Undefined { .. } => Class::Op,
            _ => Class::Type,
        };
        Self::new(class, cause.to_string())
    }
}

impl Status {
    /// The framework's status, or its fault as an error.
    #[inline(always)]
    pub(crate) fn check(status: framework::Status) -> Result<Self> {
        let own = Self::ignoring_fault(status);
        match status.fault {
            None => Ok(own),
            Some(fault) => Err(own.failed(fault)),
        }
    }

    #[inline(always)]
    pub(crate) fn ignoring_fault(status: framework::Status) -> Self {
        Self {
            source: status.source,
            tag: status.tag,
            bytes: status.bytes,
            cancelled: status.cancelled,
        }
    }

    #[cold]
    fn failed(self, fault: Fault) -> Error {
        if fault != Fault::Truncated {
            return Error::from(fault).with_status(self);
        }
        let (source, tag, bytes) = (self.source, self.tag, self.bytes);
        let message = format!(
            "the message from rank {source} with tag {tag} is longer than the receive buffer of \
             {bytes} bytes; receive with a larger count"
        );
        Error::new(Class::Truncate, message).with_status(self)
    }
}
