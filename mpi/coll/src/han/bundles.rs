//! Gather, scatter and all-to-all of listed blocks on two levels.
//!
//! No rank knows the sizes of all blocks, so each block travels with a label. A *bundle* is a run of
//! labelled blocks. They go to the sender's leader, from there to the receiver's, and to the receiver.
//! An all-to-all may have several leaders on each host, each of which serves some of its ranks.
//! The label of a long block travels alone, and says that the block follows as a message.

use bytemuck::{bytes_of, pod_read_unaligned};
use trunkline_datatype::Buffer;

use super::levels::{Levels, Rooted, root_at};
use crate::Collective::{Alltoall, Gather, Scatter};
use crate::base::{self, RequestSet};
use crate::blocks::{copy, copy_fitting};
use crate::model::{STAGING_LIMIT, digits};
use crate::{Blocks, Collective, Result};

/// The sender's rank, the receiver's host and its place there, and the block's length.
type Label = [u32; 4];
const SENDER: usize = 0;
const HOST: usize = 1;
const PLACE: usize = 2;
const LEN: usize = 3;

/// The length in the label of a block that follows as a message.
const BY_MESSAGE: u32 = u32::MAX;

/// Which ranks send, and which receive.
#[derive(Clone, Copy)]
enum Flow {
    ToOne(usize),
    FromOne(usize),
    AllToAll,
}

/// Each label of a bundle, with the bytes of both the label and its block.
fn entries(mut bundle: &[u8]) -> impl Iterator<Item = (Label, &[u8])> {
    std::iter::from_fn(move || {
        let label: Label = pod_read_unaligned(bundle.get(..size_of::<Label>())?);
        let len = if label[LEN] == BY_MESSAGE {
            0
        } else {
            label[LEN] as usize
        };
        Some((label, bundle.split_off(..size_of::<Label>() + len)?))
    })
}

/// Divides a bundle into so many `parts`, by one `field` of the labels.
fn divide(bundle: Vec<u8>, field: usize, parts: usize) -> Vec<Vec<u8>> {
    let mut divided = vec![Vec::new(); parts];
    for (label, entry) in entries(&bundle) {
        append(&mut divided[label[field] as usize], &Buffer::of(entry));
    }
    divided
}

fn append(bundle: &mut Vec<u8>, data: &Buffer) {
    let start = bundle.len();
    bundle.resize(start + data.len(), 0);
    copy_fitting(data, &Buffer::of_mut(&mut bundle[start..]));
}

/// Sends each of the `bundles` to its rank, or the only one to the root, with the collectives that `run`
/// runs. Returns what has come from so many `senders`.
async fn exchange(
    run: impl AsyncFn(Collective) -> Result,
    flow: Flow,
    bundles: Vec<Vec<u8>>,
    senders: usize,
) -> Result<Vec<u8>> {
    let collective = |sent: Blocks, received: Blocks| match flow {
        Flow::ToOne(root) => Gather(Some(sent.get(0)), received, root_at(root)),
        Flow::FromOne(root) => Scatter(sent, Some(received.get(0)), root_at(root)),
        Flow::AllToAll => Alltoall(Some(sent), received),
    };
    let mut sent_lens: Vec<usize> = bundles.iter().map(Vec::len).collect();
    let mut lens = vec![0; senders];
    let words = |lens: &mut [usize]| Blocks::bytes(lens.as_mut_ptr().cast(), size_of::<usize>());
    run(collective(words(&mut sent_lens), words(&mut lens))).await?;

    let mut received = vec![0u8; lens.iter().sum()];
    let mut rest = &mut received[..];
    let room = |&len: &usize| Buffer::of_mut(rest.split_off_mut(..len).unwrap_or_default());
    let rooms = Blocks::Listed(lens.iter().map(room).collect());
    let sent = Blocks::Listed(bundles.iter().map(|it| Buffer::of(it)).collect());
    run(collective(sent, rooms)).await?;
    Ok(received)
}

impl Levels<'_> {
    fn rounds(&self) -> usize {
        digits(self.placement.hosts(), 2).count()
    }

    /// Whether a root saves time if each host sends or receives one bundle.
    pub fn bundles_for_root(&self) -> bool {
        let remote = self.all.size - self.placement.most();
        self.placement.most() > 1
            && self
                .model
                .bundles(remote, self.placement.hosts(), self.rounds())
    }

    /// How many leaders each host has for an all-to-all, if its blocks are short and many enough for
    /// bundles. Where they could be, the ranks find out in an allreduce.
    pub async fn bundle_leaders(
        &self,
        outgoing: &Blocks,
        incoming: &Blocks,
    ) -> Result<Option<usize>> {
        let (hosts, most, size) = (self.placement.hosts(), self.placement.most(), self.all.size);
        if most == 1
            || !self
                .model
                .bundles(most * (size - most), hosts, 4 * self.rounds())
        {
            return Ok(None);
        }
        let short = |blocks: &Blocks| {
            let lens = (0..size).map(|rank| blocks.len_of(rank));
            let lens = lens.filter(|len| (1..=self.model.relay_limit()).contains(len));
            lens.fold([0; 2], |[count, total], len| {
                [count + 1, total + size_of::<Label>() + len]
            })
        };
        let ([count, sent], [_, received]) = (short(outgoing), short(incoming));
        let mut least = [count, sent.max(received)].map(|it| -(it as i64));
        self.minimum(&mut least).await?;
        let [count, total] = least.map(|it| most * -it as usize);
        // Those within a host, at worst all that can be, would need no adapter.
        let remote = count.saturating_sub(most * most);
        let mean = total.div_ceil(most * size);
        // Each bundle follows a message with its length.
        let leaders = self.model.with_messages(2).leaders_for_alltoall(
            hosts,
            most,
            self.placement.fewest(),
            mean,
        );
        let is_worth_it = self.model.bundles(remote, hosts * leaders, self.rounds());
        Ok((is_worth_it && total / leaders <= STAGING_LIMIT).then_some(leaders))
    }

    /// Runs a gather or a scatter with this `root` and one leader, or else an all-to-all.
    pub async fn bundled(&self, collective: &Collective, root: Rooted, leaders: usize) -> Result {
        let (placement, rank, direct) = (self.placement, self.all.rank, self.all.second());
        let bundles = if leaders > 1 { self.host.size } else { 1 };
        let (mut sends, mut bundles) = (RequestSet::new(&direct), vec![Vec::new(); bundles]);
        let mut post = |to: usize, (host, place): (usize, usize), block: Buffer| {
            let is_long = block.len() > self.model.relay_limit().min(STAGING_LIMIT);
            let len = if is_long {
                BY_MESSAGE
            } else {
                block.len() as u32
            };
            let bundle = &mut bundles[place * leaders / placement.positions(host).len()];
            if len > 0 {
                bundle.extend(bytes_of(&[rank as u32, host as u32, place as u32, len]));
            }
            match is_long {
                true => sends.add(direct.start_send(to, &block)),
                false => append(bundle, &block),
            }
        };
        let mut post_each = |blocks: &Blocks, except: Option<usize>| {
            for host in 0..placement.hosts() {
                let ranks = placement.order().slice(placement.positions(host));
                let ranks = ranks.flat_map(|run| run.ranks()).map(|rank| rank as usize);
                for (place, to) in ranks.enumerate().filter(|&(_, to)| Some(to) != except) {
                    post(to, (host, place), blocks.get(to));
                }
            }
        };
        let flow = match collective {
            Gather(own, ..) => {
                let own = own.clone().unwrap_or_default();
                post(root.rank, placement.locate(root.rank as u32), own);
                Flow::ToOne(root.host)
            }
            Scatter(all, own, _) => {
                if rank == root.rank {
                    post_each(all, own.is_none().then_some(rank));
                }
                Flow::FromOne(root.host)
            }
            Alltoall(Some(outgoing), _) => {
                post_each(outgoing, None);
                Flow::AllToAll
            }
            _ => unreachable!("other collectives have no listed blocks to send"),
        };
        let room = |sender: usize| match collective {
            Gather(_, all, _) | Alltoall(_, all) => all.get(sender),
            Scatter(_, Some(own), _) => own.clone(),
            _ => Buffer::empty(),
        };

        let delivered = self.deliver(bundles, flow, root, leaders).await;
        self.leave_regions().await;
        let (mut receives, mut outcome) = (RequestSet::new(&direct), Ok(()));
        for (label, entry) in entries(delivered.as_deref().unwrap_or_default()) {
            let sender = label[SENDER] as usize;
            match label[LEN] {
                BY_MESSAGE => receives.add(direct.start_receive(sender, &room(sender))),
                _ => {
                    outcome = outcome.and(copy(
                        &Buffer::of(&entry[size_of::<Label>()..]),
                        &room(sender),
                    ))
                }
            }
            receives.make_room().await;
        }
        let finished = receives.wait_all().await.and(sends.wait_all().await);
        delivered.and(finished).and(outcome)
    }

    /// Takes this rank's bundles, one for each of its host's leaders, to their receivers. Returns the
    /// bundle that is meant for it.
    async fn deliver(
        &self,
        mut bundles: Vec<Vec<u8>>,
        flow: Flow,
        root: Rooted,
        leaders: usize,
    ) -> Result<Vec<u8>> {
        let (lower, model) = (
            async |collective| self.lower(collective).await,
            self.model.shared_by(leaders),
        );
        let count_if = |is_holder: bool, count: usize| if is_holder { count } else { 0 };
        let local_size = count_if(leaders > 1 || self.host.rank == root.leader, self.host.size);
        let (up, down, senders) = match leaders {
            1 => (Flow::ToOne(root.leader), Flow::FromOne(root.leader), 1),
            _ => (Flow::AllToAll, Flow::AllToAll, local_size),
        };
        let mut bundle = match flow {
            Flow::FromOne(_) => bundles.swap_remove(0),
            _ => exchange(&lower, up, bundles, local_size).await?,
        };
        let lane = if leaders > 1 {
            self.lane(leaders, &model)
        } else {
            self.leaders(root)
        };
        if let Some(lane) = lane {
            let (at_root, senders) = (count_if(lane.rank == root.host, lane.size), lane.size);
            let (bundles, senders) = match flow {
                Flow::ToOne(_) => (vec![bundle], at_root),
                Flow::FromOne(_) => (divide(bundle, HOST, at_root), 1),
                Flow::AllToAll => (divide(bundle, HOST, senders), senders),
            };
            let upper = async |collective| base::run(&lane, &collective).await;
            bundle = exchange(upper, flow, bundles, senders).await?;
        }
        match flow {
            Flow::ToOne(_) => Ok(bundle),
            _ => exchange(&lower, down, divide(bundle, PLACE, local_size), senders).await,
        }
    }
}
