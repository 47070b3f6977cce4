//! A PMIx client, through libpmix opened at run time. It uses only calls that are stable since v2.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use libloading::Library;

use crate::server::{Place, Server};
use crate::{Error, ProcessMapping, Result, ranges};

/// Names the library to load instead of the system's.
const LIBRARY_VARIABLE: &str = "TRUNKLINE_LIBPMIX";

const SUCCESS: c_int = 0;
const OPERATION_SUCCEEDED: c_int = -157;
const TIMEOUT: c_int = -24;
/// What pending and later requests fail with, and the event's code in newer and older releases.
static SERVER_LOST: [c_int; 3] = [-25, -61, -101];
const WHOLE_JOB: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    string: *const c_char,
    largest: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Opaque = *mut c_void;
type Done = extern "C" fn(c_int, Opaque);
type Handled = unsafe extern "C" fn(c_int, Opaque, usize, Opaque, Opaque, Opaque);
type Handler =
    extern "C" fn(usize, c_int, Opaque, Opaque, usize, Opaque, usize, Option<Handled>, Opaque);

/// Calls a function of libpmix, and gives its status. Each argument carries its C type.
macro_rules! pmix {
    ($client:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> c_int;
        match $client.library.get::<Function>(stringify!($name).as_bytes()) {
            Ok(function) => check(stringify!($name), function($($argument),*)),
            Err(error) => Err(Error::Unsupported(error.to_string())),
        }
    }};
}

fn check(function: &str, status: c_int) -> Result<c_int> {
    match status {
        SUCCESS.. | OPERATION_SUCCEEDED => Ok(status),
        TIMEOUT => Err(Error::Refused(format!(
            "{function} reached the launcher's time limit, since some ranks came much later than \
             others; under Slurm, raise SLURM_PMIX_TIMEOUT"
        ))),
        _ if SERVER_LOST.contains(&status) => Err(Error::LauncherGone),
        _ => Err(Error::Refused(format!(
            "{function} failed with PMIx status {status}"
        ))),
    }
}

/// Carries statuses from libpmix's thread: that of a fence, or the loss of the launcher.
static EVENTS: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();

extern "C" fn on_outcome(status: c_int, _: Opaque) {
    if let Some((sender, _)) = EVENTS.get() {
        let _ = (&*sender).write(&status.to_ne_bytes());
    }
}

extern "C" fn on_lost_connection(
    _handler: usize,
    status: c_int,
    _source: Opaque,
    _info: Opaque,
    _info_count: usize,
    _results: Opaque,
    _result_count: usize,
    handled: Option<Handled>,
    context: Opaque,
) {
    on_outcome(status, context);
    if let Some(handled) = handled {
        // SAFETY: libpmix asks for this call, with its own context, when a handler is done.
        unsafe { handled(SUCCESS, null_mut(), 0, null_mut(), null_mut(), context) };
    }
}

pub struct Client {
    /// Never unloaded: it runs a thread.
    library: &'static Library,
    me: Proc,
    events: &'static UnixStream,
    fence_pending: bool,
    left_at: Option<Instant>,
}

impl Client {
    pub fn connect() -> Result<(Self, Place)> {
        let name = std::env::var_os(LIBRARY_VARIABLE).unwrap_or("libpmix.so.2".into());
        // SAFETY: libpmix has no initialisers with preconditions.
        let library = unsafe { Library::new(name) }.map_err(|error| {
            Error::Unsupported(format!(
                "the launcher speaks PMIx, but {error} (install libpmix or set {LIBRARY_VARIABLE})"
            ))
        })?;
        let pair = UnixStream::pair()?;
        let events = &EVENTS.get_or_init(|| pair).1;
        events.set_nonblocking(true)?;
        let mut client = Self {
            library: Box::leak(Box::new(library)),
            me: Proc {
                namespace: [0; 256],
                rank: 0,
            },
            events,
            fence_pending: false,
            left_at: None,
        };
        let me = &raw mut client.me;
        // SAFETY: the signature is the standard's, and `me` is writable.
        unsafe { pmix!(client, PMIx_Init(me => *mut Proc, null() => *const Info, 0 => usize)) }
            .map_err(|error| match error {
                Error::LauncherGone => "PMIx_Init cannot reach the launcher's server".to_owned(),
                error => error.to_string(),
            })
            .map_err(Error::Unsupported)?;
        client.watch_connection();
        let size = client.number(WHOLE_JOB, "pmix.job.size")?;
        let place = Place {
            rank: client.me.rank,
            size,
            appnum: client.number(client.me.rank, "pmix.appnum").unwrap_or(0),
            universe_size: client.number(WHOLE_JOB, "pmix.univ.size").unwrap_or(size),
            local_size: client.number(WHOLE_JOB, "pmix.local.size").unwrap_or(1),
            ..Place::ALONE
        };
        Ok((client, place))
    }

    /// Best effort: without it the loss shows at the next request.
    fn watch_connection(&self) {
        // SAFETY: the signature is the standard's; the list of codes is static.
        let _ = unsafe {
            pmix!(self, PMIx_Register_event_handler(
                SERVER_LOST.as_ptr() => *const c_int, SERVER_LOST.len() => usize,
                null() => *const Info, 0 => usize, on_lost_connection => Handler,
                null_mut() => Opaque, null_mut() => Opaque))
        };
    }

    /// Fetches a value of type `kind`. The caller owns what it points to.
    fn fetch(&self, rank: u32, key: &str, kind: u16) -> Result<Data> {
        let (owner, name) = (Proc { rank, ..self.me }, c_string(key)?);
        let mut pointer: *mut Value = null_mut();
        // SAFETY: the signature is the standard's. On success the pointer is ours, from malloc.
        let value = unsafe {
            pmix!(self, PMIx_Get(&owner => *const Proc, name.as_ptr() => *const c_char,
                null() => *const Info, 0 => usize, &mut pointer => *mut *mut Value))?;
            let value = (!pointer.is_null()).then(|| pointer.read());
            libc::free(pointer.cast());
            value
        };
        let data = value.filter(|value| value.kind == kind).map(|v| v.data);
        data.ok_or_else(|| Error::Protocol(format!("{key} has an unexpected type")))
    }

    fn number(&self, rank: u32, key: &str) -> Result<u32> {
        let data = self.fetch(rank, key, TYPE_UINT32)?;
        // SAFETY: `fetch` checked the type.
        Ok(unsafe { data.number })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::Protocol(error.to_string()))
}

impl Server for Client {
    fn piece_size(&self) -> usize {
        // Longer strings may come back compressed, as another type.
        2000
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key)?, c_string(value)?);
        let string = text.as_ptr();
        let value = Value {
            kind: TYPE_STRING,
            data: Data { string },
        };
        // SAFETY: the signature is the standard's, and the library copies both strings.
        unsafe {
            pmix!(self, PMIx_Put(SCOPE_GLOBAL => u8, key.as_ptr() => *const c_char,
                &value => *const Value))
        }
        .map(drop)
    }

    fn exchange(&mut self) -> Result<()> {
        let mut collect = Info {
            key: [0; 512],
            flags: 0,
            value: Value {
                kind: TYPE_BOOL,
                data: Data { flag: true },
            },
        };
        let key = b"pmix.collect";
        collect.key[..key.len()].copy_from_slice(key);
        // SAFETY: the signatures are the standard's; no list of processes means the whole job.
        unsafe {
            pmix!(self, PMIx_Commit())?;
            pmix!(self, PMIx_Fence(null() => *const Proc, 0 => usize,
                &collect => *const Info, 1 => usize))
        }
        .map(drop)
    }

    fn get(&mut self, owner: u32, key: &str) -> Result<String> {
        let data = self.fetch(owner, key, TYPE_STRING)?;
        // SAFETY: `fetch` checked the type; the string is terminated, from malloc, and ours.
        unsafe {
            if data.string.is_null() {
                return Ok(String::new());
            }
            let text = CStr::from_ptr(data.string).to_string_lossy().into_owned();
            libc::free(data.string.cast_mut().cast());
            Ok(text)
        }
    }

    fn process_mapping(&mut self) -> Option<ProcessMapping> {
        ProcessMapping::parse(&self.get(WHOLE_JOB, "pmix.anlmap").ok()?)
    }

    fn local_ranks(&mut self, _rank: u32, size: u32) -> Option<Vec<u32>> {
        let peers = ranges::parse(&self.get(WHOLE_JOB, "pmix.lpeers").ok()?)?;
        Some(peers.into_iter().flatten().take(size as usize).collect())
    }

    fn fence_times_out(&self) -> bool {
        true
    }

    fn begin_fence(&mut self) -> Result<()> {
        if !self.fence_pending {
            // SAFETY: the signature is the standard's, and the callback needs no context.
            let status = unsafe {
                pmix!(self, PMIx_Fence_nb(null() => *const Proc, 0 => usize,
                    null() => *const Info, 0 => usize, on_outcome => Done, null_mut() => Opaque))
            }?;
            self.fence_pending = status != OPERATION_SUCCEEDED;
        }
        Ok(())
    }

    fn fence_pending(&self) -> bool {
        self.fence_pending
    }

    fn poll(&mut self) -> Result<()> {
        let mut status = [0; size_of::<c_int>()];
        match self.events.read_exact(&mut status) {
            Ok(()) => {
                check("PMIx_Fence_nb", c_int::from_ne_bytes(status))?;
                self.fence_pending = false;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn fd(&self) -> RawFd {
        self.events.as_raw_fd()
    }

    fn abort(&self, code: i32) {
        // SAFETY: the signature is the standard's; no list of processes means the whole job.
        let _ = unsafe {
            pmix!(self, PMIx_Abort(code => c_int, c"MPI_Abort".as_ptr() => *const c_char,
                null() => *const Proc, 0 => usize))
        };
    }

    fn allows_rejoin(&self) -> bool {
        true
    }

    fn rejoin(&mut self) -> Result<()> {
        // A server strikes a rank that leaves off any fence under way, and the fence then ends for
        // some ranks only. Nothing tells when the others have left, but all began to at once.
        const LEAVING: Duration = Duration::from_secs(1);
        thread::sleep(LEAVING.saturating_sub(self.left_at.map_or(LEAVING, |it| it.elapsed())));
        *self = Self::connect()?.0;
        Ok(())
    }

    fn finalize(&mut self) -> Result<()> {
        self.left_at = Some(Instant::now());
        // SAFETY: the signature is the standard's.
        unsafe { pmix!(self, PMIx_Finalize(null() => *const Info, 0 => usize)) }.map(drop)
    }
}
