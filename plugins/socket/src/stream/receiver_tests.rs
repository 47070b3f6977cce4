use super::*;
use crate::stream::frame::encode_prefix;
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, SinkTable, Status};

type Frame = (Header, Vec<u8>);

#[derive(Default)]
struct Host {
    frames: Vec<Frame>,
    place: Vec<u8>,
}

unsafe extern "C" fn deliver(host: *mut (), _: PeerId, header: Header, payload: Bytes) -> u32 {
    // SAFETY: the receiver passes the sink's context and lends the payload.
    let (host, payload) = unsafe { (&mut *host.cast::<Host>(), payload.as_slice()) };
    host.frames.push((header, payload.to_vec()));
    [abi::FLOW_CONTINUE, abi::FLOW_ENOUGH][header.high as usize % 2]
}

unsafe extern "C" fn place(host: *mut (), _: PeerId, header: Header, len: usize) -> *mut u8 {
    // SAFETY: the receiver passes the sink's context.
    let host = unsafe { &mut *host.cast::<Host>() };
    host.place = vec![0; len];
    [host.place.as_mut_ptr(), std::ptr::null_mut()][header.low as usize % 2]
}

unsafe extern "C" fn placed(host: *mut (), _: PeerId, header: Header, _: usize) {
    // SAFETY: the receiver passes the sink's context.
    let host = unsafe { &mut *host.cast::<Host>() };
    host.frames.push((header, std::mem::take(&mut host.place)));
}

extern "C" fn complete(_: *mut (), _: u64, _: Status) {}

extern "C" fn failed(_: *mut (), _: PeerId, _: *const ErrorInfo) {}

/// A socket that gives out its bytes in pieces of random length, and at times none.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let Self(bytes, random) = self;
        if random.u8(..4) == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let most = 1 << random.u8(..19);
        let count = (&bytes[..random.usize(1..=most).min(bytes.len())]).read_vectored(buffers)?;
        *bytes = &bytes[count..];
        Ok(count)
    }
}

/// The frames in `wire`, and the error that ended it.
fn receive_all(wire: &[u8], seed: u64) -> (Vec<Frame>, io::Error) {
    let mut host = Host::default();
    let table = SinkTable {
        size: size_of::<SinkTable>() as u32,
        context: (&raw mut host).cast(),
        deliver,
        place,
        placed,
        complete,
        failed,
    };
    // SAFETY: the host outlives the sink, and is left alone while that is in use.
    let mut sink = unsafe { Sink::from_raw(&table) };
    let (mut receiver, mut staging) = (Receiver::new(1), Staging::default());
    staging.allocate();
    let mut socket = Trickle(wire, fastrand::Rng::with_seed(seed));
    loop {
        if let Err(end) = receiver.receive(&mut socket, &mut staging, &mut sink) {
            return (host.frames, end);
        }
    }
}

/// The frames that arrive must be the start of `wire`.
#[cfg(fuzzing)]
pub fn fuzz_stream(wire: &[u8]) {
    let mut rest = wire;
    for (header, payload) in receive_all(wire, wire.len() as u64).0 {
        let frame = [&encode_prefix(header, payload.len())[..], &payload].concat();
        rest = rest.strip_prefix(&*frame).unwrap();
    }
}

#[test]
fn whole_frames_arrive_however_the_stream_is_split_or_cut() {
    let mut noise = vec![0; 1 << 18];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut wire, mut frames, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for start in 0..30 {
            let header = Header {
                low: random.u64(..),
                high: random.u64(..),
            };
            let most = 1 << random.u8(..18);
            let payload = &noise[start..][..random.usize(..most)];
            wire.extend_from_slice(&encode_prefix(header, payload.len()));
            wire.extend_from_slice(payload);
            frames.push((header, payload.to_vec()));
            ends.push(wire.len());
        }
        let cut = if seed % 2 == 0 {
            wire.len()
        } else {
            random.usize(..wire.len())
        };
        let (received, end) = receive_all(&wire[..cut], seed);
        let whole = ends.partition_point(|&end| end <= cut);
        assert!(received == frames[..whole], "seed {seed}");
        assert_eq!(end.kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn an_overlong_frame_is_refused() {
    let (frames, end) = receive_all(&encode_prefix(Header::default(), MAX_PAYLOAD + 1), 0);
    assert!(frames.is_empty());
    assert_eq!(end.kind(), ErrorKind::InvalidData);
}
