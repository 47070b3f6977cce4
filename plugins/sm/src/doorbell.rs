//! A datagram socket that wakes a sleeping process, and passes memory where `/proc` cannot.

use crate::memory::{self, Key};
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
    UnixCredentials, bind, connect, recvmsg, sendmsg, setsockopt, socket, sockopt,
};
use nix::unistd::getuid;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use trunkline_plugin_sdk::{Error, PeerId, Result, Scope};

const WAKE: u64 = 0;
const ASK: u64 = 1;
const ANSWER: u64 = 2;
const RECALL: u64 = 3;

/// What came in.
pub enum Datagram {
    /// A wake-up, or anything from a stranger.
    Wake,
    /// A peer asks for our memory with this key.
    Ask(PeerId, Key),
    /// A peer's memory with this key, unless it has none such.
    Answer(PeerId, Key, Option<File>),
    /// Some peer has recalled our fast box in its segment.
    Recall,
}

pub struct Doorbell {
    socket: OwnedFd,
    /// This process.
    pub id: PeerId,
}

fn address(id: PeerId) -> nix::Result<UnixAddr> {
    let mut name = *b"trunkline-sm-0123456789abcdef";
    for (digit, place) in name.iter_mut().rev().take(16).enumerate() {
        *place = b"0123456789abcdef"[(id >> (4 * digit)) as usize % 16];
    }
    UnixAddr::new_abstract(&name)
}

fn datagram_socket() -> nix::Result<OwnedFd> {
    socket(
        AddressFamily::Unix,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )
}

impl Doorbell {
    pub fn new(id: PeerId) -> Result<Self> {
        let open = || {
            let socket = datagram_socket()?;
            setsockopt(&socket, sockopt::PassCred, &true)?;
            bind(socket.as_raw_fd(), &address(id)?)?;
            Ok(Self { socket, id })
        };
        open()
            .map_err(|cause: Errno| memory::shortage("cannot open a local socket", 0, cause.into()))
    }

    pub fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// Wakes a peer. If its queue is full, it is about to wake anyway.
    #[cold]
    pub fn ring(&self, peer: PeerId) {
        let _full_or_gone = self.send(peer, WAKE, 0, &[]);
    }

    /// Makes a peer look for recalls. If that is lost, a later one is not.
    pub fn announce_recall(&self, peer: PeerId) {
        let _full_or_gone = self.send(peer, RECALL, 0, &[]);
    }

    /// Keeps those of `peers` whose doorbell is gone. Unlike a pid, it is the same in every
    /// container that shares the host's network, and is never reused. Nobody is woken.
    pub fn retain_ended(&self, peers: &mut Vec<PeerId>) {
        let probe = peers.first().and_then(|_| datagram_socket().ok());
        peers.retain(|&peer| {
            let try_connect = |probe: &OwnedFd| connect(probe.as_raw_fd(), &address(peer)?);
            probe.as_ref().map(try_connect) == Some(Err(Errno::ECONNREFUSED))
        });
    }

    /// Fails if the process cannot take another descriptor.
    pub fn check_room(&self) -> io::Result<()> {
        self.socket.try_clone().map(drop)
    }

    /// A request that finds no room counts as lost, and is repeated like one.
    pub fn ask(&self, peer: PeerId, key: Key) -> Result<()> {
        let action = "cannot ask for the peer's shared memory";
        match self.send(peer, ASK, key, &[]) {
            Ok(()) | Err(Errno::EAGAIN) => Ok(()),
            Err(Errno::ECONNREFUSED) => {
                Err(Error::new(Scope::Peer, "the peer's process has ended"))
            }
            Err(cause) => Err(Error::os(Scope::Rail, action, cause)),
        }
    }

    /// A lost answer is asked for again.
    pub fn answer(&self, peer: PeerId, key: Key, file: Option<&File>) {
        let _full_or_gone = self.send(peer, ANSWER, key, file.map(File::as_raw_fd).as_slice());
    }

    fn send(&self, peer: PeerId, kind: u64, key: Key, fds: &[RawFd]) -> nix::Result<()> {
        let words = [kind, self.id, key].map(u64::to_ne_bytes);
        let rights = [ControlMessage::ScmRights(fds)];
        let rights = &rights[..fds.len()];
        let address = address(peer)?;
        let send_on = |socket: &OwnedFd| {
            let data = [IoSlice::new(words.as_flattened())];
            sendmsg(
                socket.as_raw_fd(),
                &data,
                rights,
                MsgFlags::empty(),
                Some(&address),
            )
            .map(drop)
        };
        match send_on(&self.socket) {
            // Datagrams that other peers have not read yet count against our own socket.
            Err(Errno::EAGAIN) => send_on(&datagram_socket()?),
            outcome => outcome,
        }
    }

    /// The next datagram, without blocking. Only our own user's are believed.
    pub fn receive(&self) -> Option<Datagram> {
        let mut words = [[0; 8]; 3];
        let mut control = [0; 128];
        let mut data = [IoSliceMut::new(words.as_flattened_mut())];
        let message = recvmsg::<()>(
            self.fd(),
            &mut data,
            Some(&mut control),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )
        .ok()?;
        let (mut sender, mut file) = (None::<UnixCredentials>, None);
        for item in message.cmsgs().into_iter().flatten() {
            match item {
                ControlMessageOwned::ScmCredentials(credentials) => sender = Some(credentials),
                ControlMessageOwned::ScmRights(fds) => {
                    for fd in fds {
                        // SAFETY: the kernel has just made these descriptors for us.
                        file = Some(unsafe { File::from_raw_fd(fd) });
                    }
                }
                _ => {}
            }
        }
        let trusted =
            message.bytes == 24 && sender.is_some_and(|sender| sender.uid() == getuid().as_raw());
        Some(match words.map(u64::from_ne_bytes) {
            [ASK, peer, key] if trusted => Datagram::Ask(peer, key),
            [ANSWER, peer, key] if trusted => Datagram::Answer(peer, key, file),
            [RECALL, ..] if trusted => Datagram::Recall,
            _ => Datagram::Wake,
        })
    }
}
