//! Registers the memory of large messages and of windows.

use crate::port::Port;
use crate::settings::Registering;
use crate::verbs::sys::*;
use crate::verbs::{Pinned, lock_limit};
use std::{fmt, io, ptr};
use trunkline_plugin_sdk::Registration;
use trunkline_rcache::{Cache, Limits};

/// More entries than this would only slow the adapter's own cache of them.
const MOST_ENTRIES: u32 = 4096;
/// A piece takes much longer to move than a round trip, and several fit the limit on locked memory.
const LEAST_PIECE: usize = 64 << 10;
const LARGEST_PIECE: usize = 1 << 20;
/// Marks the handle of memory that is registered only while it is used.
const UNCACHED: u64 = 1 << 63;
const WRITABLE: i32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

/// How the buffers of messages are registered.
enum Method {
    Cache(Cache<Pinned>),
    /// One registration covers the address space, and the kernel keeps it up to date.
    OnDemand(Pinned),
    /// Each piece is registered while the one before it moves.
    Pipeline,
}

pub struct Registrar {
    method: Method,
    /// Why no better method is used.
    obstacles: Vec<String>,
    uncached: Cache<Pinned>,
    /// The longest buffer that the cache keeps, and the pieces in which others are registered.
    cache_bytes: usize,
    piece_len: usize,
    /// What messages add to their access flags.
    ordering: i32,
}

impl Registrar {
    /// `ports` share the limit on locked memory.
    pub fn new(port: &Port, ports: usize) -> Self {
        let (wanted, mut obstacles) = (port.settings.registering, Vec::new());
        let ordering = if port.settings.relaxed_ordering {
            IBV_ACCESS_RELAXED_ORDERING
        } else {
            0
        };
        let memory = lock_limit().map_or(usize::MAX, |limit| limit as usize / ports);
        // The other half is left to the pools and to windows.
        let cache_bytes = memory / 2;
        let mut attempt = |kind, make: &dyn Fn() -> Result<Method, String>| {
            let made = (wanted == kind || wanted == Registering::Auto).then(make)?;
            made.map_err(|obstacle| obstacles.push(obstacle)).ok()
        };
        let method = attempt(Registering::Cache, &|| cache(port, cache_bytes))
            .or_else(|| attempt(Registering::OnDemand, &|| on_demand(port, ordering)))
            .unwrap_or(Method::Pipeline);
        Self {
            method,
            obstacles,
            cache_bytes,
            piece_len: (memory / 16).clamp(LEAST_PIECE, LARGEST_PIECE),
            uncached: Cache::uncached(),
            ordering,
        }
    }

    /// Whether a buffer that is used again costs no new registration.
    pub fn is_lasting(&self) -> bool {
        !matches!(self.method, Method::Pipeline)
    }

    /// The pieces in which a message of `len` bytes should be registered; 0 for all at once.
    pub fn piece_len(&self, port: &Port, len: usize) -> usize {
        let most_at_once = port.device.limits.max_mr_size as usize;
        match self.method {
            Method::OnDemand(_) => 0,
            Method::Cache(_) if len <= self.cache_bytes.min(most_at_once) => 0,
            _ => self.piece_len.min(most_at_once),
        }
    }

    /// # Safety
    /// The memory must stay mapped until it is released.
    pub unsafe fn message(
        &mut self,
        port: &Port,
        base: *mut u8,
        len: usize,
        writable: bool,
    ) -> io::Result<Registration> {
        let access = IBV_ACCESS_REMOTE_READ | self.ordering | if writable { WRITABLE } else { 0 };
        // SAFETY: the caller's promise is the same.
        unsafe {
            match &mut self.method {
                Method::Cache(cache) => acquire(cache, port, base, len, access, 0),
                Method::OnDemand(all) => Ok(Registration {
                    handle: 0,
                    key: all.remote_key().into(),
                }),
                Method::Pipeline => acquire(&mut self.uncached, port, base, len, access, UNCACHED),
            }
        }
    }

    /// # Safety
    /// The memory must stay mapped until it is released.
    pub unsafe fn window(
        &mut self,
        port: &Port,
        base: *mut u8,
        len: usize,
    ) -> io::Result<Registration> {
        let access = WRITABLE | port.remote_access();
        // SAFETY: the caller's promise is the same.
        unsafe { acquire(&mut self.uncached, port, base, len, access, UNCACHED) }
    }

    pub fn local_key(&self, handle: u64) -> Option<u32> {
        let pinned = match &self.method {
            _ if handle & UNCACHED != 0 => self.uncached.get((handle ^ UNCACHED).into()),
            Method::Cache(cache) => cache.get(handle.into()),
            Method::OnDemand(all) => Some(all),
            Method::Pipeline => None,
        };
        pinned.map(Pinned::local_key)
    }

    pub fn release(&mut self, handle: u64) {
        if handle & UNCACHED != 0 {
            self.uncached.release((handle ^ UNCACHED).into());
        } else if let Method::Cache(cache) = &mut self.method {
            cache.release(handle.into());
        }
    }

    /// Unpins the memory that the program has given up.
    pub fn purge(&self) {
        if let Method::Cache(cache) = &self.method {
            cache.purge();
        }
    }
}

impl fmt::Display for Registrar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.method {
            Method::Cache(_) => "cached",
            Method::OnDemand(_) => "on-demand paging",
            Method::Pipeline => "no cache, so in pieces while a message moves",
        })?;
        match &self.obstacles[..] {
            [] => Ok(()),
            obstacles => write!(formatter, ", since {}", obstacles.join(", and ")),
        }
    }
}

fn cache(port: &Port, bytes: usize) -> Result<Method, String> {
    let limits = Limits {
        bytes,
        entries: MOST_ENTRIES.min(port.share_of(port.device.limits.max_mr) / 2) as usize,
    };
    (Cache::new(limits).map(Method::Cache)).map_err(|cause| cause.to_string())
}

fn on_demand(port: &Port, ordering: i32) -> Result<Method, String> {
    if !port.device.pages_on_demand() {
        return Err("the adapter has no implicit on-demand paging".into());
    }
    let access = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_REMOTE_READ | WRITABLE | ordering;
    // SAFETY: only the job's processes get the key, and they use it only where the host says.
    let all = unsafe { Pinned::new(&port.device, ptr::null_mut(), usize::MAX, access) };
    (all.map(Method::OnDemand)).map_err(|cause| format!("on-demand paging is refused ({cause})"))
}

/// # Safety
/// The memory must stay mapped until it is released.
unsafe fn acquire(
    cache: &mut Cache<Pinned>,
    port: &Port,
    base: *mut u8,
    len: usize,
    access: i32,
    mark: u64,
) -> io::Result<Registration> {
    // SAFETY: the caller vouches for the memory, and the cache for whatever it keeps beyond that.
    let register =
        |base, len, access| unsafe { Pinned::new(&port.device, base, len, access as i32) };
    let handle = cache.acquire(base, len, access as u32, register)?;
    let pinned = cache.get(handle).ok_or(io::ErrorKind::NotFound)?;
    Ok(Registration {
        handle: u64::from(handle) | mark,
        key: pinned.remote_key().into(),
    })
}
