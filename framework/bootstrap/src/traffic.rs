//! A rank counts its traffic for `mpirun --report` in [`TrafficCounters`], a nameless file that its
//! host's launcher holds too and reads into [`TrafficTotals`].
//!
//! The launcher does so once the rank has ended, so the figures survive any kind of death. The file
//! is an array of words, which the rank maps, followed by a journal of [`Record`]s. It is sparse:
//! only the pages of peers that the rank deals with take memory. For a report, the words end with
//! [`ProfileCounters`], and the journal has their [`Note`]s too.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use mca_params::Registry;
use memmap2::{Advice, MmapRaw};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Whence, lseek};
use serde::{Deserialize, Serialize};

use crate::profile::{Note, ProfileCounters, ProfileTotals};

/// Size class `n` holds the messages of at most `2^n / 2` bytes that no lower class does.
pub const SIZE_CLASSES: usize = 64;
/// The launcher reads no more of a journal than this.
const MAX_JOURNAL: u64 = 8 << 20;
/// Precedes a [`Note`] in the journal. No [`Record`] begins with it.
const NOTE_MARK: u8 = 0xff;

/// Counts messages and their bytes.
#[repr(C)]
pub struct Counter {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Counter {
    /// Counts one message. `shared` says whether another thread may be doing so too.
    #[inline]
    pub fn add(&self, bytes: usize, shared: bool) {
        add(&self.messages, 1, shared);
        add(&self.bytes, bytes as u64, shared);
    }

    /// What it has counted so far.
    pub fn volume(&self) -> Volume {
        [self.messages.load(Relaxed), self.bytes.load(Relaxed)]
    }
}

#[inline]
fn add(word: &AtomicU64, amount: u64, shared: bool) {
    if shared {
        word.fetch_add(amount, Relaxed);
    } else {
        word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// The start of the file. Times are those of [`clock`], or 0.
#[repr(C)]
pub struct RankCounters {
    started: AtomicU64,
    /// When the rank finalised.
    pub ended: AtomicU64,
    /// When the sleep began that has yet to be added to the time waited.
    pub asleep_since: AtomicU64,
    /// The nanoseconds that it has waited.
    pub waited: AtomicU64,
    /// Its messages, by their [class](SIZE_CLASSES).
    pub sizes: [Counter; SIZE_CLASSES],
}

/// What the rank knows of one peer. The last cell stands for all processes of other worlds.
#[repr(C)]
pub struct PeerCounters {
    /// What the rank has sent to the peer.
    pub sent: Counter,
    /// What it has read from the peer's memory.
    pub fetched: Counter,
    /// Which [`Record::Route`] reaches the peer, from 1.
    pub route: AtomicU64,
}

/// An entry of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// The ranks of the host outnumber their processors.
    Oversubscribed,
    /// A way to reach peers.
    Route(Route),
    /// A warning.
    Event {
        /// Since the counters were made.
        seconds: f64,
        /// The key of its notice.
        key: String,
        /// Its words.
        text: String,
    },
    /// A parameter that differs from its default.
    Parameter(Parameter),
}

/// The rails that carry traffic, those that stand by, and the rest with the reasons.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the summary names them in order")]
pub struct Route {
    pub chosen: Vec<Rail>,
    pub standby: Vec<Rail>,
    pub rejected: Vec<(String, String)>,
}

/// A module, and the figures that it was ranked by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are those of the plugin ABI")]
pub struct Rail {
    pub component: String,
    pub module: String,
    pub latency_ns: u64,
    pub bandwidth_mbps: u64,
    pub exclusivity: u64,
}

/// A parameter, as text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are those of mca-params")]
pub struct Parameter {
    pub name: String,
    pub value: String,
    pub default: String,
    pub source: String,
}

impl Parameter {
    /// The declared parameters that differ from their defaults.
    pub fn changed(registry: &Registry) -> impl Iterator<Item = Self> {
        let changed = registry.parameters().filter(|it| !it.is_default());
        changed.map(|parameter| Self {
            name: parameter.name.clone(),
            value: parameter.value.to_string(),
            default: parameter.default.clone(),
            source: parameter.source.to_string(),
        })
    }
}

/// Nanoseconds on a clock that all processes of a host share.
#[inline]
pub fn clock() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| std::time::Duration::from(now).as_nanos() as u64)
}

fn words_len(world_size: u32) -> usize {
    size_of::<RankCounters>() + (world_size as usize + 1) * size_of::<PeerCounters>()
}

/// The rank's side.
pub struct TrafficCounters {
    file: File,
    words: MmapRaw,
    world_size: u32,
}

fn nameless_file() -> io::Result<File> {
    Ok(memfd_create("trunkline-traffic", MFdFlags::MFD_CLOEXEC)?.into())
}

impl TrafficCounters {
    /// Counters without a profile.
    pub fn create(world_size: u32) -> io::Result<Self> {
        Self::map(nameless_file()?, world_size, 0)
    }

    /// Counters with a profile, in an empty `file` or else in a nameless one.
    pub fn with_profile(file: Option<File>, world_size: u32) -> io::Result<Self> {
        let file = file.map_or_else(nameless_file, Ok)?;
        let counters = Self::map(file, world_size, size_of::<ProfileCounters>())?;
        (counters.profile()).inspect(|profile| profile.magic.set(ProfileCounters::MAGIC));
        Ok(counters)
    }

    /// Gives an empty `file` on a disk its blocks. Without them, a full disk would kill the rank.
    pub(crate) fn reserve(file: &File, world_size: u32) -> io::Result<()> {
        let length = words_len(world_size) + size_of::<ProfileCounters>();
        Ok(nix::fcntl::posix_fallocate(file, 0, length as i64)?)
    }

    fn map(mut file: File, world_size: u32, profile_len: usize) -> io::Result<Self> {
        file.set_len((words_len(world_size) + profile_len) as u64)?;
        file.seek(io::SeekFrom::End(0))?;
        let counters = Self {
            words: MmapRaw::map_raw(&file)?,
            file,
            world_size,
        };
        // A kernel without huge pages refuses, which is as good.
        let _ = counters.words.advise(Advice::NoHugePage);
        counters.head().started.store(clock(), Relaxed);
        Ok(counters)
    }

    /// The counters of the profile, if there is one.
    pub fn profile(&self) -> Option<&ProfileCounters> {
        let offset = words_len(self.world_size);
        // SAFETY: a mapping that goes on after the cells has these, which are only atomics.
        (self.words.len() > offset).then(|| unsafe { &*self.words.as_ptr().add(offset).cast() })
    }

    /// Lets other hosts see all that has been counted, if the file is on a disk.
    pub fn flush(&self) {
        let _ = self.words.flush();
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// The figures that concern no one peer.
    #[inline]
    pub fn head(&self) -> &RankCounters {
        // SAFETY: the mapping is aligned and starts with a head, which is only atomics.
        unsafe { &*self.words.as_ptr().cast() }
    }

    /// The cell of a world rank, or for any higher number that of other worlds.
    #[inline]
    pub fn cell(&self, peer: u32) -> &PeerCounters {
        let offset = size_of::<RankCounters>()
            + peer.min(self.world_size) as usize * size_of::<PeerCounters>();
        // SAFETY: `words_len` has room for that cell, which is only atomics.
        unsafe { &*self.words.as_ptr().add(offset).cast() }
    }

    /// The counter for messages of this length.
    #[inline]
    pub fn size_class(&self, bytes: usize) -> &Counter {
        let class = usize::BITS - bytes.saturating_mul(2).saturating_sub(1).leading_zeros();
        &self.head().sizes[class as usize % SIZE_CLASSES]
    }

    /// Adds to the time waited. `shared` is as for [`Counter::add`].
    #[inline]
    pub fn add_wait(&self, nanoseconds: u64, shared: bool) {
        add(&self.head().waited, nanoseconds, shared);
    }

    /// Seconds since it was opened.
    pub fn age(&self) -> f64 {
        seconds(clock() - self.head().started.load(Relaxed))
    }

    /// Adds to the journal. A report is not worth failing the job for, so errors are ignored.
    pub fn write(&self, record: &Record) {
        self.append(record);
    }

    /// Like [`write`](Self::write), for the profile.
    pub fn write_note(&self, note: &Note) {
        self.append(&(NOTE_MARK, note));
    }

    fn append(&self, entry: &impl Serialize) {
        let bytes = postcard::to_stdvec(entry).unwrap_or_default();
        let _ = (&self.file).write_all(&bytes);
    }
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// Messages, and their bytes.
pub type Volume = [u64; 2];

/// The launcher's side: what the counters held when their rank ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrafficTotals {
    /// How long the rank used MPI.
    pub seconds: f64,
    /// How much of that it waited.
    pub waiting_seconds: f64,
    /// The classes that have messages, by their largest size.
    pub sizes: Vec<(u64, Volume)>,
    /// The peers that it has dealt with.
    pub peers: Vec<PeerTotals>,
    /// The journal.
    pub records: Vec<Record>,
}

/// What a [`PeerCounters`] held.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are the cell's")]
pub struct PeerTotals {
    pub peer: u32,
    pub sent: Volume,
    pub fetched: Volume,
    pub route: u64,
}

impl TrafficTotals {
    /// Reads the counters of a rank in a world of `world_size`.
    pub fn read(file: &File, world_size: u32) -> io::Result<Self> {
        Ok(Self::read_with_profile(file, world_size, Some(clock()))?.0)
    }

    /// Reads its profile too. A rank that has not finalised has lived until it `died`, or else
    /// until it was last seen.
    pub fn read_with_profile(
        mut file: &File,
        world_size: u32,
        died: Option<u64>,
    ) -> io::Result<(Self, Option<ProfileTotals>)> {
        if file.metadata()?.len() < words_len(world_size) as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let head = read_words(file, 0, size_of::<RankCounters>())?;
        let peers = read_peers(file, world_size)?;
        let profile = read_words(file, words_len(world_size), size_of::<ProfileCounters>());
        let mut profile = (profile.ok()).filter(|words| words[0] == ProfileCounters::MAGIC);
        // SAFETY: the words have the size of the counters, which are only words, and no other user.
        let profile: Option<&ProfileCounters> =
            (profile.as_mut()).map(|words| unsafe { &*words.as_mut_ptr().cast() });
        let journal = words_len(world_size) + profile.map_or(0, size_of_val);
        file.seek(io::SeekFrom::Start(journal as u64))?;
        let (records, notes) = read_journal(file)?;
        let &[started, ended, asleep_since, waited, ref sizes @ ..] = &head[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let died = died.or(profile.map(|it| it.seen.get())).unwrap_or(started);
        let until = |ended| if ended == 0 { died } else { ended };
        let last_sleep = Some(asleep_since).filter(|&since| since != 0);
        let last_sleep = last_sleep.map_or(0, |since| until(ended).saturating_sub(since));

        let sizes = (0..).zip(sizes.as_chunks().0);
        let totals = Self {
            seconds: seconds(until(ended).saturating_sub(started)),
            waiting_seconds: seconds(waited.saturating_add(last_sleep)),
            sizes: (sizes.map(|(class, &volume)| ((1 << class) / 2, volume)))
                .filter(|(_, [messages, _])| *messages > 0)
                .collect(),
            peers,
            records,
        };
        let profile = (profile.filter(|it| it.started.get() != 0))
            .map(|it| ProfileTotals::new(it, notes, until(it.ended.get())));
        Ok((totals, profile))
    }
}

fn read_words(file: &File, offset: usize, length: usize) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset as u64)?;
    let words = bytes.as_chunks().0.iter();
    Ok(words.map(|&word| u64::from_ne_bytes(word)).collect())
}

/// Reads the cells that are not blank, and skips the file's holes.
fn read_peers(file: &File, world_size: u32) -> io::Result<Vec<PeerTotals>> {
    const HEAD: usize = size_of::<RankCounters>();
    const CELL: usize = size_of::<PeerCounters>();
    let (mut peers, mut next, end) = (Vec::new(), 0, world_size as usize + 1);
    while next < end {
        let data = match lseek(file, (HEAD + next * CELL) as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            data => data?,
        };
        let hole = lseek(file, data, Whence::SeekHole)?;
        let first = ((data as usize - HEAD) / CELL).min(end);
        next = (hole as usize - HEAD).div_ceil(CELL).min(end);
        let words = read_words(file, HEAD + first * CELL, (next - first) * CELL)?;
        let cells = (first as u32..).zip(words.as_chunks::<{ CELL / 8 }>().0);
        let peer = |(peer, &[a, b, c, d, route]): (u32, &[u64; 5])| PeerTotals {
            peer,
            sent: [a, b],
            fetched: [c, d],
            route,
        };
        peers.extend(cells.filter(|(_, cell)| **cell != [0; 5]).map(peer));
    }
    Ok(peers)
}

/// A rank may die halfway through its last record.
fn read_journal(file: &File) -> io::Result<(Vec<Record>, Vec<Note>)> {
    let mut bytes = Vec::new();
    file.take(MAX_JOURNAL).read_to_end(&mut bytes)?;
    let (mut records, mut notes, mut rest) = (Vec::new(), Vec::new(), &bytes[..]);
    loop {
        if let Ok(((NOTE_MARK, note), after)) = postcard::take_from_bytes(rest) {
            notes.push(note);
            rest = after;
        } else if let Ok((record, after)) = postcard::take_from_bytes(rest) {
            records.push(record);
            rest = after;
        } else {
            return Ok((records, notes));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn only_the_cells_of_peers_take_memory() {
        let counters = TrafficCounters::create(100_000).unwrap();
        // The cell of rank 76 lies on two pages of 4 KiB.
        let peers = Vec::from_iter((0..26).map(|at| 76 + at * 3800).chain([100_000]));
        (peers.iter()).for_each(|&peer| counters.cell(peer).route.store(1, Relaxed));
        let totals = TrafficTotals::read(counters.file(), 100_000).unwrap();
        assert_eq!(Vec::from_iter(totals.peers.iter().map(|it| it.peer)), peers);

        let file = counters.file().metadata().unwrap();
        assert!(file.blocks() * 512 <= 30 * file.blksize(), "{file:?}");
    }

    #[test]
    fn the_launcher_reads_what_the_rank_wrote() {
        let counters = TrafficCounters::create(3).unwrap();
        for (peer, bytes) in [(2, 0), (2, 1), (2, 8), (2, 9), (2, 16), (7, 5)] {
            counters.cell(peer).sent.add(bytes, false);
            counters.size_class(bytes).add(bytes, true);
        }
        counters.add_wait(1_500_000_000, false);
        counters.write(&Record::Oversubscribed);
        counters.file().write_all(&[2, 0]).unwrap();

        let totals = TrafficTotals::read(counters.file(), 3).unwrap();
        let sent: Vec<_> = totals.peers.iter().map(|it| (it.peer, it.sent)).collect();
        assert_eq!(sent, [(2, [5, 34]), (3, [1, 5])]);
        assert_eq!(
            totals.sizes,
            [(0, [1, 0]), (1, [1, 1]), (8, [2, 13]), (16, [2, 25])]
        );
        assert_eq!(totals.waiting_seconds, 1.5);
        assert!(matches!(totals.records[..], [Record::Oversubscribed]));
    }
}
