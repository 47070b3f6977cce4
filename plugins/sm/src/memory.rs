//! Creates and maps shared memory. It is a memfd, so it has no name in any file system and
//! vanishes with its last user.

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use trunkline_plugin_sdk::{Error, PeerId, Result, Scope};

pub type Mapping = MmapRaw;

/// Names one piece of a process's shared memory: a serial number above its descriptor.
pub type Key = u64;

fn name(owner: PeerId, serial: u32) -> String {
    format!("trunkline-{owner:x}-{serial}")
}

/// Makes `len` zeroed bytes whose size nobody can change. They are reachable while the file is open.
pub fn create(owner: PeerId, serial: u32, len: usize) -> Result<(Key, File, Mapping)> {
    // Past this limit the kernel would end the process with a signal.
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_FSIZE)
        && limit < len as u64
    {
        return Err(Error::declined(format!(
            "shared memory needs a file of {len} bytes and the limit is {limit}; raise it with ulimit -f"
        )));
    }
    let make = || {
        // A file's pages are accounted only when touched, where a refusal is SIGBUS. Private
        // memory makes the kernel say now whether it has so much.
        drop(MmapOptions::new().len(len).map_anon()?);
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(name(owner, serial).as_str(), flags)?);
        file.set_len(len as u64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(file)
    };
    let file = make().map_err(|cause| shortage("cannot make shared memory", len, cause))?;
    let mapping = map(&file, len)?;
    let key = u64::from(serial) << 32 | file.as_raw_fd() as u64;
    Ok((key, file, mapping))
}

/// Maps a file that must have exactly this length.
pub fn map(file: &File, len: usize) -> Result<Mapping> {
    if !file
        .metadata()
        .is_ok_and(|metadata| metadata.len() == len as u64)
    {
        return Err(Error::new(
            Scope::Rail,
            "the peer's shared memory has an unexpected size",
        ));
    }
    MmapOptions::new()
        .len(len)
        .map_raw(file)
        .map_err(|cause| shortage("cannot map shared memory", len, cause))
}

/// Zeroes a value. Its whole pages go back to the system, in every process that maps them.
///
/// # Safety
/// The value must lie in a [`Mapping`], allow shared mutation throughout, and be valid as all-zero.
/// Nobody may use it meanwhile.
pub unsafe fn clear<T>(value: &T) {
    let (start, len) = (ptr::from_ref(value).cast::<u8>().cast_mut(), size_of::<T>());
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    let page = page.map_or(len, |page| page as usize);
    let head = (start.addr().next_multiple_of(page) - start.addr()).min(len);
    let whole = (len - head) / page * page;
    // SAFETY: every range lies within the value, which the caller lets us overwrite.
    unsafe {
        let is_removed = libc::madvise(start.add(head).cast(), whole, libc::MADV_REMOVE) == 0;
        let rest = head + if is_removed { whole } else { 0 };
        start.write_bytes(0, head);
        start.add(rest).write_bytes(0, len - rest);
    }
}

/// Opens a peer's memory without its help, where `/proc` allows that.
pub fn open_through_proc(owner: PeerId, pid: i32, key: Key) -> Option<File> {
    let path = format!("/proc/{pid}/fd/{}", key as u32);
    // In another pid namespace the number may be a stranger's, whose file we must not even open.
    let expected = format!("/memfd:{} (deleted)", name(owner, (key >> 32) as u32));
    if fs::read_link(&path).ok()?.as_os_str() != expected.as_str() {
        return None;
    }
    File::options().read(true).write(true).open(path).ok()
}

/// Adds the limit that was hit, and the remedy, to a failure.
pub fn shortage(action: &str, len: usize, cause: io::Error) -> Error {
    let limit = |resource| getrlimit(resource).map_or(0, |(soft, _)| soft);
    let text = match cause.raw_os_error() {
        Some(libc::EMFILE) => format!(
            "{action}: all {} descriptors are in use and sm needs 3 more; raise the limit with ulimit -n",
            limit(Resource::RLIMIT_NOFILE)
        ),
        Some(libc::ENOMEM) if limit(Resource::RLIMIT_AS) != libc::RLIM_INFINITY => format!(
            "{action}: it needs {len} more bytes of address space and the limit is {}; raise it with ulimit -v",
            limit(Resource::RLIMIT_AS)
        ),
        _ => return Error::os(Scope::Rail, format!("{action} ({len} bytes)"), cause),
    };
    Error::new(Scope::Rail, text)
}
