//! The striping of files on Lustre, through the calls of `lustre_user.h`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use nix::libc::{self, c_long};
use nix::sys::statfs::{self, FsType, Statfs};

const LUSTRE: FsType = FsType(0x0bd0_0bd0);
/// `O_LOV_DELAY_CREATE`: a new file gets no stripes until they are set.
pub(super) const DELAY_STRIPES: i32 = libc::O_NOCTTY | libc::O_ASYNC;
/// `LOV_USER_MAGIC_V1`, and `_V3`, which adds a pool's name after the same header.
const MAGICS: [u32; 2] = [0x0bd1_0bd0, 0x0bd3_0bd0];
/// Stripes are multiples of this.
const LEAST_UNIT: usize = 64 << 10;
const MOST_STRIPES: usize = 2000;

/// The header of `lov_user_md`. In an answer, 24 bytes follow it for each stripe.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_size: u32,
    stripe_count: u16,
    first_target: u16,
}

/// How a file is spread over Lustre's targets. Zero is the default, or not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Striping {
    /// The number of targets.
    pub factor: usize,
    /// The bytes that go to one target before the next.
    pub unit: usize,
}

impl Striping {
    /// Whether to ask for this when `path` is created.
    pub fn applies_to(self, path: &Path) -> bool {
        self != Self::default() && path.parent().map(statfs::statfs).is_some_and(is_lustre)
    }

    /// Asks for the nearest that Lustre allows, for a file opened with [`DELAY_STRIPES`].
    pub fn request(self, file: &File) -> io::Result<()> {
        let unit = self.unit.min((1 << 32) - LEAST_UNIT);
        let header = Header {
            magic: MAGICS[0],
            stripe_size: unit.next_multiple_of(LEAST_UNIT) as u32,
            stripe_count: self.factor.min(MOST_STRIPES) as u16,
            // Any.
            first_target: u16::MAX,
            ..Header::zeroed()
        };
        control(file, 154, header).map(drop)
    }

    /// The striping that `file` has.
    pub fn of(file: &File) -> Self {
        let header = Header {
            magic: MAGICS[0],
            ..Header::zeroed()
        };
        match is_lustre(statfs::fstatfs(file)).then(|| control(file, 155, header)) {
            Some(Ok(header)) if MAGICS.contains(&header.magic) => Self {
                factor: header.stripe_count.into(),
                unit: header.stripe_size as usize,
            },
            _ => Self::default(),
        }
    }
}

fn is_lustre(about: nix::Result<Statfs>) -> bool {
    about.is_ok_and(|about| about.filesystem_type() == LUSTRE)
}

/// Makes the call `LL_IOC_LOV_SETSTRIPE` (154) or `LL_IOC_LOV_GETSTRIPE` (155). Both may answer.
fn control(file: &File, number: u8, header: Header) -> io::Result<Header> {
    // No layout is longer than an extended attribute.
    let mut layout = vec![Header::zeroed(); (64 << 10) / size_of::<Header>()];
    layout[0] = header;
    let request = nix::request_code_write!(b'f', number, size_of::<c_long>());
    // SAFETY: on Lustre both calls take a `lov_user_md`, and `layout` has room for the longest.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request, layout.as_mut_ptr()) };
    nix::errno::Errno::result(result)?;
    Ok(layout[0])
}
