//! The standard's matching rules, in constant time at any queue depth.
//!
//! New entries join a plain queue, and a search looks at its first few. Only a search that finds
//! nothing there moves the queue into hash indexes, so each entry is hashed at most once, and
//! traffic that arrives in the order in which it was posted never is.

mod chains;
#[cfg(test)]
mod tests;

use crate::pml::base::{Pattern, RequestId};
use chains::Chains;
use std::collections::VecDeque;

/// How many entries of a queue a search compares before it turns to the indexes.
const SCAN: usize = 8;

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    id: u32,
}

/// Posted receives or unexpected messages. Indexed entries are older than the recent ones.
#[derive(Default)]
struct Queue {
    recent: VecDeque<Entry>,
    indexed: usize,
}

impl Queue {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.recent.len() | self.indexed == 0
    }

    #[inline(always)]
    fn scan(&self, accepts: impl Fn(u64) -> bool) -> Option<usize> {
        self.recent
            .iter()
            .take(SCAN)
            .position(|entry| accepts(entry.key))
    }

    /// The oldest entry, if it is the first recent one and acceptable.
    #[inline(always)]
    fn head(&self, accepts: impl Fn(u64) -> bool) -> Option<u32> {
        let head = self.recent.front()?;
        (self.indexed == 0 && accepts(head.key)).then_some(head.id)
    }

    #[inline(always)]
    fn take_head(&mut self, accepts: impl Fn(u64) -> bool) -> Option<u32> {
        self.head(accepts).inspect(|_| _ = self.recent.pop_front())
    }
}

#[derive(Default)]
struct Context {
    receives: Queue,
    messages: Queue,
}

/// The posted receives and the unexpected messages of every context.
#[derive(Default)]
pub(super) struct Matcher {
    contexts: Vec<Context>,
    /// Indexed receives by their pattern, with the order in which they were indexed.
    receives: Chains,
    receive_ages: Vec<u64>,
    receives_of_shape: [usize; 4],
    next_age: u64,
    /// Indexed messages under each of the four patterns that accept them, with their keys.
    messages: [Chains; 4],
    message_keys: Vec<u64>,
}

impl Matcher {
    /// Makes room for the matching spaces of `count` context ids.
    pub fn grow(&mut self, count: u32) {
        (self.contexts).resize_with(2 * count as usize, Context::default);
    }

    /// Gives back the memory of a context id's queues.
    pub fn shrink(&mut self, id: u32) {
        for context in &mut self.contexts[2 * id as usize..][..2] {
            context.receives.recent.shrink_to_fit();
            context.messages.recent.shrink_to_fit();
        }
    }

    pub fn shrink_all(&mut self) {
        (0..self.contexts.len() as u32 / 2).for_each(|id| self.shrink(id));
    }

    /// Whether a receive waits on a context id.
    pub fn has_receives(&self, id: u32) -> bool {
        (self.contexts[2 * id as usize..][..2].iter()).any(|context| !context.receives.is_empty())
    }

    #[inline(always)]
    pub fn knows(&self, context: u32) -> bool {
        (context as usize) < self.contexts.len()
    }

    #[inline(always)]
    pub fn has_messages(&self, context: u32) -> bool {
        !self.contexts[context as usize].messages.is_empty()
    }

    /// Whether a context has neither receives nor messages.
    #[inline(always)]
    pub fn is_quiet(&self, context: u32) -> bool {
        let context = &self.contexts[context as usize];
        context.receives.is_empty() && context.messages.is_empty()
    }

    #[inline(always)]
    pub fn post_receive(&mut self, pattern: Pattern, id: RequestId) {
        let queue = &mut self.contexts[pattern.context as usize].receives;
        queue.recent.push_back(Entry {
            key: pattern.key,
            id,
        });
    }

    #[inline]
    pub fn keep_message(&mut self, context: u32, key: u64, id: u32) {
        self.contexts[context as usize]
            .messages
            .recent
            .push_back(Entry { key, id });
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub fn take_receive(&mut self, context: u32, key: u64) -> Option<RequestId> {
        let queue = &mut self.contexts[context as usize].receives;
        if let Some(id) = queue.take_head(|wanted| Pattern::key_accepts(wanted, key)) {
            return Some(id);
        }
        if queue.is_empty() {
            None
        } else {
            self.search_receives(context, key)
        }
    }

    /// Takes the oldest message that a pattern accepts.
    #[inline(always)]
    pub fn take_message(&mut self, pattern: Pattern) -> Option<u32> {
        let queue = &mut self.contexts[pattern.context as usize].messages;
        if queue.is_empty() {
            return None;
        }
        queue
            .take_head(|key| pattern.accepts(key))
            .or_else(|| self.search_messages(pattern, true))
    }

    /// The oldest message that a pattern accepts.
    #[inline]
    pub fn peek_message(&mut self, pattern: Pattern) -> Option<u32> {
        let queue = &self.contexts[pattern.context as usize].messages;
        let head = queue.head(|key| pattern.accepts(key));
        head.or_else(|| self.search_messages(pattern, false))
    }

    pub fn withdraw_receive(&mut self, pattern: Pattern, id: RequestId) {
        self.index_receives(pattern.context);
        self.unindex_receive(pattern, id);
    }

    pub fn withdraw_message(&mut self, context: u32, id: u32) {
        self.index_messages(context);
        self.unindex_message(context, id);
    }

    fn search_receives(&mut self, context: u32, key: u64) -> Option<RequestId> {
        if let Some(id) = self.take_indexed_receive(context, key) {
            return Some(id);
        }
        let queue = &mut self.contexts[context as usize].receives;
        if let Some(place) = queue.scan(|wanted| Pattern::key_accepts(wanted, key)) {
            return queue.recent.remove(place).map(|entry| entry.id);
        }
        if queue.recent.len() <= SCAN {
            return None;
        }
        self.index_receives(context);
        self.take_indexed_receive(context, key)
    }

    fn take_indexed_receive(&mut self, context: u32, key: u64) -> Option<RequestId> {
        if self.contexts[context as usize].receives.indexed == 0 {
            return None;
        }
        let patterns = Pattern { context, key }.with_wildcards();
        let (pattern, id) = (patterns.into_iter().zip(self.receives_of_shape))
            .filter(|&(_, count)| count > 0)
            .filter_map(|(pattern, _)| Some((pattern, self.receives.first(pattern)?)))
            .min_by_key(|&(_, id)| self.receive_ages[id as usize])?;
        self.unindex_receive(pattern, id);
        Some(id)
    }

    fn index_receives(&mut self, context: u32) {
        let queue = &mut self.contexts[context as usize].receives;
        queue.indexed += queue.recent.len();
        for Entry { key, id } in queue.recent.drain(..) {
            let pattern = Pattern { context, key };
            self.receives.push(pattern, id);
            self.receives_of_shape[pattern.shape()] += 1;
            self.next_age += 1;
            store(&mut self.receive_ages, id, self.next_age);
        }
    }

    fn unindex_receive(&mut self, pattern: Pattern, id: RequestId) {
        self.receives.remove(pattern, id);
        self.receives_of_shape[pattern.shape()] -= 1;
        self.contexts[pattern.context as usize].receives.indexed -= 1;
    }

    fn search_messages(&mut self, pattern: Pattern, take: bool) -> Option<u32> {
        let index = pattern.shape();
        let queue = &mut self.contexts[pattern.context as usize].messages;
        let mut found = if queue.indexed > 0 {
            self.messages[index].first(pattern)
        } else {
            None
        };
        if found.is_none() {
            if let Some(place) = queue.scan(|key| pattern.accepts(key)) {
                let id = queue.recent[place].id;
                if take {
                    queue.recent.remove(place);
                }
                return Some(id);
            }
            if queue.recent.len() > SCAN {
                self.index_messages(pattern.context);
                found = self.messages[index].first(pattern);
            }
        }
        if take {
            self.unindex_message(pattern.context, found?);
        }
        found
    }

    fn index_messages(&mut self, context: u32) {
        let queue = &mut self.contexts[context as usize].messages;
        queue.indexed += queue.recent.len();
        for Entry { key, id } in queue.recent.drain(..) {
            store(&mut self.message_keys, id, key);
            for pattern in (Pattern { context, key }).with_wildcards() {
                self.messages[pattern.shape()].push(pattern, id);
            }
        }
    }

    fn unindex_message(&mut self, context: u32, id: u32) {
        let key = self.message_keys[id as usize];
        for pattern in (Pattern { context, key }).with_wildcards() {
            self.messages[pattern.shape()].remove(pattern, id);
        }
        self.contexts[context as usize].messages.indexed -= 1;
    }
}

fn store(table: &mut Vec<u64>, id: u32, value: u64) {
    if table.len() <= id as usize {
        table.resize(id as usize + 1, 0);
    }
    table[id as usize] = value;
}
