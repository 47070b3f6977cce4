//! Collects the stacks of dying ranks, so that each is printed once.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use crate::protocol::{FatalStack, Fatality, WorldId};
use crate::range_set::RangeSet;

/// The ranks with further stacks are only listed.
const MOST_GROUPS: usize = 8;
const LONGEST_LIST: usize = 60;
/// While the job goes on, stacks are printed once no other has come for this long.
const QUIET: Duration = Duration::from_millis(700);

struct Group {
    world: WorldId,
    ranks: RangeSet<u32>,
    /// That of the rank which came first.
    stack: FatalStack,
    details_differ: bool,
}

#[derive(Default)]
pub struct StackGroups {
    groups: Vec<Group>,
    others: BTreeMap<WorldId, RangeSet<u32>>,
    due: Option<Instant>,
}

impl StackGroups {
    /// Once a job `has_failed`, other kinds of end are its consequences, and are left out.
    pub fn add(&mut self, world: WorldId, stack: FatalStack, has_failed: bool) {
        let first = self.groups.first().map(|group| group.stack.fatality);
        let is_like_first = first == Some(stack.fatality) && stack.fatality != Fatality::Abort;
        if has_failed && !is_like_first {
            return;
        }
        self.due = Some(Instant::now() + QUIET);
        let agrees = |it: &Group| {
            it.world == world && it.stack.heading == stack.heading && it.stack.lines == stack.lines
        };
        match self.groups.iter().position(agrees) {
            Some(index) => {
                let group = &mut self.groups[index];
                group.ranks.add(stack.rank);
                group.details_differ |= group.stack.detail != stack.detail;
            }
            None if self.groups.len() == MOST_GROUPS => {
                self.others.entry(world).or_default().add(stack.rank)
            }
            None => self.groups.push(Group {
                world,
                ranks: RangeSet::from_iter(Some(stack.rank..stack.rank + 1)),
                stack,
                details_differ: false,
            }),
        }
    }

    /// When to [`take`](Self::take) the text, unless the job has ended by then.
    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// The text for all that has been added, in the name of `speaker`. It does not repeat what the
    /// `following` message says.
    pub fn take(&mut self, speaker: &str, following: &str) -> String {
        let Self { groups, others, .. } = std::mem::take(self);
        let name = |world, ranks: &RangeSet<u32>| match world {
            0 => ranks.label(LONGEST_LIST),
            _ => format!("{} of spawned world {world}", ranks.label(LONGEST_LIST)),
        };
        let mut text = String::new();
        for Group {
            world,
            ranks,
            stack,
            details_differ,
        } in groups
        {
            let detail = match &stack.detail {
                detail if following.contains(detail) => String::new(),
                detail if details_differ => format!("{detail} (on rank {})", stack.rank),
                detail => detail.clone(),
            };
            let (ranks, heading) = (name(world, &ranks), &stack.heading);
            let _ = writeln!(text, "{speaker}: {ranks}: {heading}{detail}");
            text.extend(stack.lines.iter().map(|line| format!("    {line}\n")));
        }
        for (world, ranks) in others {
            let _ = writeln!(text, "{speaker}: {}: ended elsewhere", name(world, &ranks));
        }
        text
    }
}
