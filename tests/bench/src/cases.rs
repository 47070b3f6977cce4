//! The cases of the program that times MPI's calls: which each set has, and what they are called.
//!
//! A case is written `NAME[/VARIANT]:SIZE`, and a size may end in `k` or `m`.

use anyhow::{Context, Result};
use mca_params::Kind;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub const TWO_RANKS: &str = "oneway:8 oneway:1k oneway:16k oneway:256k oneway:8m stream:8 bulk:1m \
    strided:64k match:8 allreduce:8 allreduce:1m barrier:0 bcast:64k alltoall:4k";
pub const CROWDED: &str = "barrier:0 allreduce:8 allreduce:1m bcast:64k alltoall:4k";
pub const IMB: &str = "pingpong:8 pingpong:16k pingpong:1m allreduce:8 allreduce:1m";

pub const MESSAGES: &str = "pingpong:24 pingpong:200 pingpong:3000 pingpong:12k pingpong:48k \
    pingpong:96k pingpong:400k pingpong:1536k pingpong:6m oneway:96k oneway:768k \
    flow:512 flow:24k flow:384k flow:2m exchange:64 exchange:6k exchange:96k exchange:400k \
    exchange:2m halo:24k halo:640k ring:8 ring:48k self:1k stream:2k ssend:8 bsend:1k \
    persistent:1k anysource:8 probe:1k mprobe:200 tested:8 iprobe:0 test:0 \
    waitany:8 waitsome:8 serve:8 \
    strided:4k strided:384k strided/blocks:48k strided/subarray:96k strided/struct:24k \
    strided/indexed:12k pack:12k pack/struct:12k commit:4k commit/struct:256";
pub const COLLECTIVES: &str = "barrier/i:0 bcast:8 bcast:3000 bcast:768k bcast/i:200 \
    reduce:8 reduce:48k allreduce:200 allreduce:12k allreduce:400k inplace:3000 maxloc:0 \
    allreduce/i:8 allreduce/i:96k allreduceinit:64 gather:64 gather:48k gather/v:200 \
    scatter:64 scatter:48k scatter/v:200 allgather:8 allgather:24k allgather/v:200 \
    alltoall:8 alltoall:96k alltoall/v:200 alltoall/v:24k alltoall/i:1k reducescatter:3000 \
    scan:8 exscan:8 neighbours:1k dup:0 split:0 shortlived:8 write:1m";
/// Over TCP only these compare, since Open MPI maps the other kinds whatever the transport.
pub const PRIVATE_WINDOWS: &str = "put/create:8 put/create:400k get/create:3000 pscw/create:64 \
    lock/create:8 putflush/create:8 putflush/create:48k puts/create:8 getflush/create:8 \
    accumulate/create:8 accumulate/create:24k fetch/create:8 putflush/dynamic:200 window/create:4k";
pub const MAPPED_WINDOWS: &str = "put:8 put:1m get:8 get:96k pscw:64 lock:8 putflush:8 puts:8 \
    getflush:8 accumulate:8 accumulate:24k fetch:8 swap:8 putflush/shared:3000 window:4k";
/// These use no transport, so they run only once.
pub const LOCAL: &str = "wtime:0 sizes:8 attribute:8 shift:8 alone:8";
/// These run again under `MPI_THREAD_MULTIPLE`.
pub const THREADED: &str = "pingpong:8 stream:8 mprobe:200 exchange:6k allreduce:8 bcast:200";

/// The set whose instructions are counted, and the names and labels of its cases.
pub const COUNTED_SET: &str = "instructions";
pub const COUNTED: [(&str, &str); 17] = [
    ("send", "`MPI_Send`"),
    ("receive", "`MPI_Recv`"),
    ("exchange", "`MPI_Irecv`, `MPI_Isend` and `MPI_Waitall`"),
    ("mprobe", "`MPI_Mprobe` and `MPI_Mrecv`"),
    ("iprobe", "`MPI_Iprobe` in vain"),
    ("test", "`MPI_Test` in vain"),
    ("testany", "`MPI_Testany` of 256 in vain"),
    ("barrier", "`MPI_Barrier`"),
    ("allreduce", "`MPI_Allreduce`"),
    ("iallreduce", "`MPI_Iallreduce` and `MPI_Wait`"),
    ("gather", "`MPI_Gather` at the root"),
    ("scatterv", "`MPI_Scatterv` at the root"),
    ("exscan", "`MPI_Exscan` on the first rank"),
    ("commit", "`MPI_Type_vector`, commit and free"),
    ("put", "`MPI_Put` and `MPI_Win_flush`"),
    ("fetch", "`MPI_Fetch_and_op` and `MPI_Win_flush`"),
    // Intel MPI hangs in this one when only one rank runs under callgrind.
    ("bcast", "`MPI_Bcast`, receiving"),
];

/// The label of each name. `{}` stands for the size.
const LABELS: &[(&str, &str)] = &[
    ("pingpong", "{} one way"),
    ("oneway", "{} one way, written and read"),
    ("flow", "Blocking sends of {} in one direction"),
    ("exchange", "Exchange of {}"),
    ("halo", "Exchange of {}, written and read"),
    ("ring", "`MPI_Sendrecv` of {} in a ring"),
    ("self", "`MPI_Sendrecv` of {} with itself"),
    ("stream", "Stream of {}, per message"),
    ("bulk", "Stream of {}, per message"),
    ("ssend", "Synchronous send of {}"),
    ("bsend", "Buffered send of {}"),
    ("persistent", "Persistent exchange of {}"),
    ("anysource", "{} from any source"),
    ("probe", "{} after a probe"),
    ("mprobe", "{} after a matched probe"),
    ("tested", "{} in a loop of tests"),
    ("iprobe", "`MPI_Iprobe` that finds nothing"),
    ("test", "`MPI_Test` that finds nothing"),
    ("waitany", "`MPI_Waitany` until 256 receives have ended"),
    ("waitsome", "`MPI_Waitsome` until 256 receives have ended"),
    (
        "serve",
        "`MPI_Waitany` for one of 256 receives, and a reply",
    ),
    ("match", "Match among 8,192 receives, per message"),
    ("strided", "Strided {} one way"),
    ("pack", "Pack and unpack of a strided {}"),
    ("commit", "Making and committing a datatype"),
    ("barrier", "Barrier"),
    ("bcast", "Broadcast of {}"),
    ("reduce", "Reduce of {}"),
    ("allreduce", "Allreduce of {}"),
    ("inplace", "Allreduce of {} in place"),
    ("maxloc", "Allreduce with `MPI_MAXLOC`"),
    ("allreduceinit", "Persistent allreduce of {}"),
    ("gather", "Gather of {}"),
    ("scatter", "Scatter of {}"),
    ("allgather", "Allgather of {}"),
    ("alltoall", "All-to-all of {}"),
    ("reducescatter", "Reduce-scatter of {}"),
    ("scan", "Scan of {}"),
    ("exscan", "Exclusive scan of {}"),
    ("neighbours", "Neighbourhood all-to-all of {}"),
    ("dup", "`MPI_Comm_dup` and free"),
    ("split", "`MPI_Comm_split` and free"),
    ("shortlived", "A new communicator with eight allreduces"),
    ("write", "Collective file write of {} a rank"),
    ("put", "Put of {} and fence"),
    ("get", "Get of {} and fence"),
    ("pscw", "Put of {} between post and wait"),
    ("lock", "Put of {} under a lock"),
    ("putflush", "Put of {} and flush"),
    ("puts", "32 puts of {} and a flush, per put"),
    ("getflush", "Get of {} and flush"),
    ("accumulate", "Accumulate of {} and flush"),
    ("fetch", "Fetch-and-add and flush"),
    ("swap", "Compare-and-swap and flush"),
    ("window", "Making and freeing a window"),
    ("wtime", "`MPI_Wtime`"),
    ("sizes", "Asking for a rank, a size or a count"),
    ("attribute", "`MPI_Comm_get_attr`"),
    ("shift", "`MPI_Cart_shift`"),
    ("alone", "Allreduce of {} on `MPI_COMM_SELF`"),
];
const VARIANTS: &[(&str, &str)] = &[
    ("i", "non-blocking"),
    ("v", "`v` form"),
    ("create", "created window"),
    ("dynamic", "dynamic window"),
    ("shared", "shared window"),
];

/// One row of a table.
#[derive(Clone)]
pub struct Case {
    /// What the program calls it.
    pub id: String,
    pub label: String,
    pub bytes: usize,
}

impl Case {
    pub fn named(id: &str, label: impl Into<String>) -> Self {
        Self {
            id: id.to_owned(),
            label: label.into(),
            bytes: 0,
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || format!("{text:?} is not NAME[/VARIANT]:SIZE with a name from cases.rs");
        let (call, size) = text.split_once(':').with_context(malformed)?;
        let size = Kind::Size.parse(size).ok().and_then(|it| it.as_size());
        let bytes = size.with_context(malformed)? as usize;
        let (name, variant) = call.split_once('/').unwrap_or((call, ""));
        let find = |table: &[(&str, &'static str)], key| {
            table.iter().find(|row| row.0 == key).map(|row| row.1)
        };
        let label = find(LABELS, name).with_context(malformed)?;
        let mut label = label.replace("{}", &size_label(bytes));
        if !variant.is_empty() {
            label += &format!(", {}", find(VARIANTS, variant).unwrap_or(variant));
        }
        Ok(Self {
            id: format!("{call}:{bytes}"),
            label,
            bytes,
        })
    }

    /// The cases of a list in this file.
    pub fn list(list: &str) -> Vec<Self> {
        let parse = |text| Self::parse(text).expect("the lists hold valid cases");
        list.split_whitespace().map(parse).collect()
    }
}

pub fn size_label(bytes: usize) -> String {
    match bytes {
        MIB.. if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
        KIB.. if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
        _ => format!("{bytes} B"),
    }
}
