//! The simulated transport. Like `sm` and `openib` together, it has RDMA and shared regions.

use trunkline_plugin_sdk::abi::Region;
use trunkline_plugin_sdk::{
    self as sdk, Btl, Component, Endpoint, Extensions, Figures, Header, PeerId, Rdma, Regions,
    Registration, Result, Sent, Transfer,
};

use crate::heap::uncounted;
use crate::network::Content;
use crate::world::{World, block, catch_up, step, with_world};

/// A rank that has polled so often in vain waits, and need not run until something happens to it.
const IDLE_POLLS: u32 = 4;

/// What a poll takes of a rank that is yet to read the news of a death, in nanoseconds.
const POLL_TIME: f64 = 20_000.0;

/// The component, and the module of a rank whose job's first rank has this id.
pub(crate) struct Simulated(PeerId);

impl Component for Simulated {
    const NAME: &'static str = "sim";

    fn open(_: sdk::Host) -> Result<Self> {
        Ok(Self(0))
    }

    fn query(&mut self, process: &sdk::Process, offers: &mut sdk::Offers<'_>) -> Result<()> {
        offers.add(Self(process.id - with_world(|world| world.current) as u64));
        Ok(())
    }
}

fn figures(is_local: bool) -> Figures {
    let machine = with_world(|world| world.job.machine);
    let (latency, per_byte) = match is_local {
        true => (
            machine.handoff[1] + 2.0 * machine.local_overhead,
            machine.copy_per_byte,
        ),
        false => (machine.one_way(), machine.per_byte),
    };
    Figures {
        latency_ns: latency as u64,
        bandwidth_mbps: (8000.0 / per_byte) as u64,
        eager_limit: machine.eager_limit,
        max_inline: machine.eager_limit,
        rdma_threshold: machine.eager_limit + 1,
        ..Figures::default()
    }
}

impl Btl for Simulated {
    fn info(&self) -> sdk::ModuleInfo {
        sdk::ModuleInfo {
            figures: figures(false),
            ..Default::default()
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, peer: &sdk::Peer<'_>) -> Result<sdk::Link> {
        let rank = peer.process.id - self.0;
        Ok(sdk::Link {
            figures: Some(figures(with_world(|world| world.is_local(rank as usize)))),
            ..sdk::Link::new(rank)
        })
    }

    fn send_inline(
        &mut self,
        to: Endpoint,
        header: Header,
        payload: &[u8],
        _: sdk::SendFlags,
    ) -> Result<Sent> {
        step();
        with_world(|world| {
            world.send(
                to as usize,
                payload.len(),
                Content::Frame(header, payload.to_vec()),
            )
        });
        Ok(Sent::Done)
    }

    fn progress(&mut self, sink: &mut sdk::Sink<'_>, _: bool) -> Result<u32> {
        catch_up();
        let is_waiting = with_world(|world| {
            let (sleeps, rank) = (world.job.sleeps, world.rank());
            rank.idle_polls += 1;
            // It looks at the launcher only after a time.
            if !rank.verdicts.is_empty() {
                rank.clock.now += POLL_TIME;
                return false;
            }
            !sleeps && rank.inbox.is_empty() && rank.idle_polls > IDLE_POLLS
        });
        if is_waiting {
            block();
        }
        let mut events = u32::from(is_waiting);
        while let Some(message) = with_world(World::receive) {
            step();
            match &message.content {
                Content::Frame(header, payload) => {
                    _ = sink.deliver(self.0 + message.from as u64, *header, payload)
                }
                Content::Completion(token) => sink.complete(*token, true),
                Content::Wake => {}
            }
            uncounted(|| drop(message));
            events += 1;
        }
        Ok(events)
    }

    fn arm(&mut self) -> sdk::Wait {
        match with_world(|world| world.rank().inbox.is_empty()) {
            true => sdk::Wait::Sleep {
                fd: None,
                timeout: None,
            },
            false => sdk::Wait::Busy,
        }
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::none().with_rdma().with_regions()
    }
}

/// The bytes move at once, and the transfer completes when they would have. A write takes as long as
/// a read.
///
/// # Safety
/// Both ends must be registered memory of the transfer's length. All ranks share one address space.
unsafe fn move_bytes(
    peer: Endpoint,
    transfer: &Transfer,
    from: *const u8,
    to: *mut u8,
) -> Result<Sent> {
    // SAFETY: the caller's promise.
    unsafe { to.copy_from(from, transfer.len) };
    catch_up();
    with_world(|world| {
        world.transfer(
            peer as usize,
            transfer.len,
            Content::Completion(transfer.token),
        )
    });
    Ok(Sent::Pending)
}

impl Rdma for Simulated {
    unsafe fn register(&mut self, _: *mut u8, _: usize, _: bool) -> Result<Registration> {
        Ok(Registration { handle: 0, key: 0 })
    }

    fn deregister(&mut self, _: u64) {}

    unsafe fn get(&mut self, peer: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: the caller's promise is the same.
        unsafe { move_bytes(peer, transfer, transfer.remote as *const u8, transfer.local) }
    }

    unsafe fn put(&mut self, peer: Endpoint, transfer: &Transfer) -> Result<Sent> {
        // SAFETY: the caller's promise is the same.
        unsafe { move_bytes(peer, transfer, transfer.local, transfer.remote as *mut u8) }
    }
}

impl Regions for Simulated {
    fn create(&mut self, len: usize) -> Result<Region> {
        let key = with_world(|world| world.regions.create(world.seats[world.current].host, len));
        Ok(self
            .attach(0, key as u64, len)?
            .expect("it never has to wait"))
    }

    fn attach(&mut self, _: Endpoint, key: u64, len: usize) -> Result<Option<Region>> {
        let base = with_world(|it| {
            it.regions
                .attach(key as usize, it.current, it.seats[it.current].host)
        });
        let base = base.ok_or_else(|| sdk::Error::declined("the region is on another host"))?;
        Ok(Some(Region { base, len, key }))
    }

    fn release(&mut self, region: &Region) {
        with_world(|world| world.regions.release(region.key as usize, world.current));
    }

    fn wake(&mut self, peer: Endpoint) {
        with_world(|world| world.send(peer as usize, 0, Content::Wake));
    }
}
