//! A rank's `get` or `get_many`, whose reply grows as the node's store answers for its keys.

use std::collections::HashSet;

use trunkline_bootstrap::wire::{MAX_LINE, Message};

use crate::protocol::Answers;

pub struct Query {
    is_many: bool,
    unanswered: HashSet<String>,
    found: Vec<(String, String)>,
    /// `get_many` is only a hint, and leaves out what exceeds this many bytes.
    room: usize,
}

impl Query {
    pub fn new(request: &Message) -> Self {
        let is_many = request.command() == "get_many";
        let keys = request.fields().filter(|&(field, _)| field == "key");
        Self {
            is_many,
            unanswered: keys.map(|(_, key)| key.to_owned()).collect(),
            found: Vec::new(),
            room: if is_many { MAX_LINE / 16 } else { MAX_LINE },
        }
    }

    pub fn keys(&self) -> Vec<String> {
        self.unanswered.iter().cloned().collect()
    }

    /// Returns the reply once every key has its answer.
    pub fn add(&mut self, answers: Answers) -> Option<Message> {
        for (key, value) in answers {
            if self.unanswered.remove(&key)
                && let Some(value) = value
                && let Some(room) = self.room.checked_sub(key.len() + value.len())
            {
                self.room = room;
                self.found.push((key, value));
            }
        }
        let add = |reply: Message, (key, value): &(String, String)| reply.with(key, value);
        self.unanswered.is_empty().then(|| match self.is_many {
            true => self.found.iter().fold(Message::new("values"), add),
            false => get_result(self.found.first().map(|(_, value)| value.as_str())),
        })
    }
}

pub fn get_result(value: Option<&str>) -> Message {
    let reply = Message::new("get_result");
    match value {
        Some(value) => reply.with("rc", 0).with("value", value),
        None => reply.with("rc", -1).with("msg", "no_such_key"),
    }
}
