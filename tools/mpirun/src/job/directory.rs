//! The root's part of one world's key-value store: which host has each value, and what the end of
//! the current fence will tell all hosts.

use std::collections::{BTreeMap, HashMap};

use crate::protocol::{Addressed, Answers, Commit, HostId, Order, Published, ROOT, WorldId};

#[derive(Default)]
pub struct Directory {
    world: WorldId,
    owners: HashMap<Box<str>, HostId>,
    commit: Commit,
}

impl Directory {
    pub fn new(world: WorldId) -> Self {
        Self {
            world,
            ..Self::default()
        }
    }

    pub fn add(&mut self, host: HostId, published: Published) {
        let (keys, values) = match published {
            Published::Keys(keys) => (keys, Vec::new()),
            Published::Values(values) => (values.iter().map(|it| it.0.clone()).collect(), values),
        };
        for key in keys {
            if self.owners.insert(key.as_str().into(), host).is_some() {
                self.commit.replaced.insert(key, host);
            }
        }
        self.commit.values.extend(values);
    }

    /// Forgets the values that were on a lost host.
    pub fn lose(&mut self, host: HostId) {
        self.owners.retain(|_, owner| *owner != host);
    }

    /// What has been added since the last call.
    pub fn take_commit(&mut self) -> Commit {
        std::mem::take(&mut self.commit)
    }

    /// Asks each key's host for it, or tells the root's node that there is no such key.
    pub fn fetch(&self, keys: Vec<String>) -> Vec<Addressed> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            let owner = self.owners.get(key.as_str());
            by_owner.entry(owner).or_default().push(key);
        }
        let order = |(owner, keys): (Option<&HostId>, Vec<_>)| match owner {
            Some(&owner) => Order::LookUp(self.world, keys).to(owner),
            None => self.answer(keys.into_iter().map(|key| (key, None)).collect()),
        };
        by_owner.into_iter().map(order).collect()
    }

    /// Passes on a host's answers, but asks again for what another host has put meanwhile.
    pub fn on_found(&self, host: HostId, mut answers: Answers) -> Vec<Addressed> {
        let has_moved = |(key, _): &mut (String, _)| self.owners.get(key.as_str()) != Some(&host);
        let moved = answers.extract_if(.., has_moved).map(|(key, _)| key);
        let mut orders = self.fetch(moved.collect());
        orders.push(self.answer(answers));
        orders
    }

    fn answer(&self, answers: Answers) -> Addressed {
        Order::Answers(self.world, answers).to(ROOT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_from_a_keys_former_host_is_not_believed() {
        let (mut directory, key) = (Directory::new(0), || "key".to_owned());
        (1..=2).for_each(|host| directory.add(host, Published::Keys(vec![key()])));
        assert_eq!(directory.take_commit().replaced, [(key(), 2)].into());
        let orders = directory.on_found(1, vec![(key(), Some("old".to_owned()))]);
        assert!(matches!(
            &orders[0],
            Addressed {
                to: Some(2),
                order: Order::LookUp(..)
            }
        ));
        assert!(matches!(&orders[1].order, Order::Answers(_, answers) if answers.is_empty()));
    }
}
