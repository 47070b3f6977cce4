//! Timed traffic between two ranks. Rank 0 leads, and tells rank 1 what comes next.
//!
//! The sender writes every byte of every message and the receiver reads it. With untouched
//! buffers, both would stay in their caches and flatter the direct copy. Only a flood leaves them
//! untouched, because a fast adapter outruns a processor.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use trunkline::Communicator;

/// A sweep doubles the size from the first of these up to the second.
pub const SMALLEST: usize = 4 << 10;
pub const LARGEST: usize = 4 << 20;

const LATENCY_SIZE: usize = 8;

/// A sweep ends early on a link so slow that a message takes this many seconds.
const SLOWEST_MESSAGE: f64 = 0.02;

/// Enough round trips for the clock not to matter, and few enough to escape most interruptions.
const ROUND_TRIPS_TIME: Duration = Duration::from_micros(200);

/// How long round trips are tried: for the latency, and for each larger size.
const LATENCY_BUDGET: Duration = Duration::from_millis(100);
const SIZE_BUDGET: Duration = Duration::from_millis(8);

/// Long enough to fill sockets' buffers and use up a rate limiter's burst.
const STREAM_TIME: Duration = Duration::from_millis(60);

/// A flood keeps this many messages under way, which together fill a buffer.
const FLOOD_MESSAGES: usize = 4;
const FLOOD_BYTE: u8 = 0xa5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Speed {
    pub latency_us: f64,
    pub bandwidth_mbps: f64,
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (latency, bandwidth) = (self.latency_us, self.bandwidth_mbps);
        write!(f, "{latency:.2} us, {bandwidth:.0} Mbit/s")
    }
}

/// Some messages from the leader. A count of 0 ends the job.
#[derive(Clone, Copy, Default, trunkline::Element)]
struct Batch {
    count: usize,
    size: usize,
    /// The size of the answer to each; with 0, only the last is answered.
    answer_size: usize,
    /// If not 0, each is sent as this many messages at once, and only the last is checked.
    flood: usize,
}

/// One rank's buffers.
pub struct Side<'a> {
    world: &'a Communicator,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Side<'_> {
    fn send(&mut self, size: usize, number: usize) -> Result<()> {
        let message = &mut self.outgoing[..size];
        // SAFETY: the slice has `size` bytes. Unlike `fill`, this is fast in a debug build too.
        unsafe { message.as_mut_ptr().write_bytes(number as u8, size) };
        Ok(self.world.send(message, 1 - self.world.rank(), 0)?)
    }

    fn receive(&mut self, size: usize, number: usize) -> Result<()> {
        (self.world).receive(&mut self.incoming[..size], 1 - self.world.rank(), 0)?;
        self.check(size, number)
    }

    fn check(&self, size: usize, number: usize) -> Result<()> {
        let message = &self.incoming[..size];
        let whole = message[0] == number as u8 && message[1..] == message[..size - 1];
        ensure!(whole, "a message of {size} bytes arrived damaged");
        Ok(())
    }

    fn follow(&mut self) -> Result<()> {
        loop {
            let mut next = [Batch::default()];
            self.world.receive(&mut next, 0, 0)?;
            let [batch] = next;
            if batch.count == 0 {
                return Ok(());
            }
            self.send(1, 0)?;
            if batch.flood > 0 {
                self.take_flood(batch)?;
                continue;
            }
            for number in 1..=batch.count {
                self.receive(batch.size, number)?;
                if batch.answer_size > 0 || number == batch.count {
                    self.send(batch.answer_size.max(1), number)?;
                }
            }
        }
    }

    fn take_flood(&mut self, batch: Batch) -> Result<()> {
        for _ in 0..batch.count {
            trunkline::scope(|scope| {
                let mut parts = self.incoming[..batch.size].chunks_mut(batch.size / batch.flood);
                parts.try_for_each(|part| self.world.start_receive(scope, part, 0, 0).map(drop))
            })?;
        }
        self.send(1, batch.count)?;
        self.check(batch.size, FLOOD_BYTE.into())?;
        self.incoming.fill(!FLOOD_BYTE);
        Ok(())
    }
}

/// Returns what `lead` measures on rank 0, and nothing on rank 1.
pub fn run<'a, T>(
    world: &'a Communicator,
    lead: fn(&mut Side<'a>) -> Result<T>,
) -> Result<Option<T>> {
    let mut side = Side {
        world,
        outgoing: vec![0; LARGEST],
        incoming: vec![0; LARGEST],
    };
    if world.rank() == 1 {
        return side.follow().map(|()| None);
    }
    let figures = lead(&mut side)?;
    world.send(&[Batch::default()], 1, 0)?;
    Ok(Some(figures))
}

/// What the leader does.
impl Side<'_> {
    /// The latency of small messages, and the bandwidth of a stream of large ones.
    pub fn speed(&mut self) -> Result<Speed> {
        let latency_us = self.one_way(LATENCY_SIZE, LATENCY_BUDGET)? * 1e6;
        let mut size = SMALLEST;
        while size < LARGEST && self.one_way(size, SIZE_BUDGET)? < SLOWEST_MESSAGE {
            size *= 4;
        }
        Ok(Speed {
            latency_us,
            bandwidth_mbps: self.stream(size, 0)?,
        })
    }

    /// The latency, and all the bandwidth that a flood gets, once every size has arrived intact.
    pub fn capacity(&mut self) -> Result<Speed> {
        self.sweep()?;
        Ok(Speed {
            latency_us: self.one_way(LATENCY_SIZE, LATENCY_BUDGET)? * 1e6,
            bandwidth_mbps: self.stream(LARGEST, FLOOD_MESSAGES)?,
        })
    }

    /// The seconds that a message takes, for each size from [`SMALLEST`] up.
    pub fn sweep(&mut self) -> Result<Vec<f64>> {
        let (mut size, mut times) = (SMALLEST, Vec::new());
        while size <= LARGEST && times.last().is_none_or(|&last| last < SLOWEST_MESSAGE) {
            times.push(self.one_way(size, SIZE_BUDGET)?);
            size *= 2;
        }
        Ok(times)
    }

    /// Half the round trip of the fastest batch, since interruptions only ever add time.
    fn one_way(&mut self, size: usize, budget: Duration) -> Result<f64> {
        let mut batch = Batch {
            count: 1,
            size,
            answer_size: size,
            flood: 0,
        };
        // The first batch pays for page faults and for connecting.
        let mut best = self.time(batch)?.as_secs_f64();
        let start = Instant::now();
        while start.elapsed() < budget {
            let time = self.time(batch)?;
            best = best.min(time.as_secs_f64() / batch.count as f64);
            if time < ROUND_TRIPS_TIME {
                batch.count *= 2;
            }
        }
        Ok(best / 2.0)
    }

    /// The Mbit/s of the fastest of three long streams.
    fn stream(&mut self, size: usize, flood: usize) -> Result<f64> {
        let mut batch = Batch {
            count: 1,
            size,
            answer_size: 0,
            flood,
        };
        let mut times = Vec::new();
        while times.len() < 3 {
            match self.time(batch)? {
                short if short < STREAM_TIME => batch.count *= 2,
                time => times.push(time.as_secs_f64() / batch.count as f64),
            }
        }
        Ok(size as f64 * 8e-6 / times.into_iter().fold(f64::INFINITY, f64::min))
    }

    fn time(&mut self, batch: Batch) -> Result<Duration> {
        self.world.send(&[batch], 1, 0)?;
        self.receive(1, 0)?;
        if batch.flood > 0 {
            return self.time_flood(batch);
        }
        let start = Instant::now();
        for number in 1..=batch.count {
            self.send(batch.size, number)?;
            if batch.answer_size > 0 || number == batch.count {
                self.receive(batch.answer_size.max(1), number)?;
            }
        }
        Ok(start.elapsed())
    }

    fn time_flood(&mut self, batch: Batch) -> Result<Duration> {
        self.outgoing.fill(FLOOD_BYTE);
        let start = Instant::now();
        for _ in 0..batch.count {
            trunkline::scope(|scope| {
                let mut parts = self.outgoing[..batch.size].chunks(batch.size / batch.flood);
                parts.try_for_each(|part| self.world.start_send(scope, part, 1, 0).map(drop))
            })?;
        }
        self.receive(1, batch.count)?;
        Ok(start.elapsed())
    }
}
