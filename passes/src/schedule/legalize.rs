//! Splitting proposed groups until they are legal buckets.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{Groups, Split};
use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers};
use crate::plan::Reason;
use crate::{Error, Options};

/// Legal buckets, as close to the `proposed` ones as possible. A transfer that is in no group
/// gets one of its own.
pub(crate) fn legalize(
    transfers: &Transfers,
    proposed: &Groups,
    options: &Options,
    splits: &mut Vec<Split>,
) -> Result<Groups, Error> {
    let alike = split_unlike(transfers, proposed, splits)?;
    let acyclic = if transfers.are_independent() {
        alike
    } else {
        Untangler::new(transfers, &alike).run(splits)
    };
    Ok(split_at_caps(transfers, &acyclic, options, splits))
}

fn split_unlike(
    transfers: &Transfers,
    proposed: &Groups,
    splits: &mut Vec<Split>,
) -> Result<Groups, Error> {
    let mut groups = Groups::default();
    let mut placed = vec![false; transfers.len()];
    for group in proposed.iter() {
        let mut classes: IndexMap<_, Vec<TransferId>, FxBuildHasher> = IndexMap::default();
        for &id in group {
            if placed
                .get_mut(id.index())
                .is_none_or(|placed| std::mem::replace(placed, true))
            {
                return Err(Error::InvalidPlan(format!(
                    "transfer {} is unknown, or in two groups",
                    id.index()
                )));
            }
            let transfer = &transfers[id];
            classes
                .entry((
                    transfer.key,
                    transfer.era,
                    (!transfer.fusable).then_some(id),
                ))
                .or_default()
                .push(id);
        }
        for members in classes.into_values() {
            splits.extend(Split::between(transfers, group[0], members[0]));
            groups.push(members);
        }
    }
    transfers
        .iter()
        .filter(|&(id, _)| !placed[id])
        .for_each(|(id, _)| groups.push([id]));
    Ok(groups)
}

fn split_at_caps(
    transfers: &Transfers,
    uncapped: &Groups,
    options: &Options,
    splits: &mut Vec<Split>,
) -> Groups {
    let mut groups = Groups::default();
    for group in uncapped.iter() {
        let (mut start, mut bytes) = (0, 0);
        for (at, &member) in group.iter().enumerate() {
            bytes += transfers[member].bytes;
            if !options.allows(bytes, at + 1 - start) {
                splits.push(Split {
                    member,
                    other: group[start],
                    reason: Reason::Cap,
                });
                groups.push(group[start..at].iter().copied());
                (start, bytes) = (at, transfers[member].bytes);
            }
        }
        groups.push(group[start..].iter().copied());
    }
    groups
}

/// Breaks the cycles between groups, in one pass over the graph.
///
/// It runs every task that can run, and a group once all its members can. When it is stuck, some
/// groups wait for each other in a circle: one of them sends the members that it has. It picks the
/// one with the longest chain of collectives behind it, which for one key gives the fewest buckets.
struct Untangler<'a> {
    transfers: &'a Transfers<'a>,
    /// By transfer: its group, its place in that group, and the longest chain of transfers from it.
    group_of: Vec<usize>,
    place: Vec<usize>,
    height: Vec<u32>,
    groups: Vec<Pending>,
    /// The groups that have some members ready, by the height of those.
    waiting: BTreeSet<(u32, usize)>,
    missing: Vec<u32>,
    done: Vec<bool>,
    runnable: Vec<TaskId>,
    /// Steps left for finding circles; after that the tallest group is taken to be on one.
    search_budget: usize,
    legal: Groups,
}

struct Pending {
    ready: Vec<TransferId>,
    height: u32,
    /// Members in falling order. Those at the end may be ready or sent already.
    unready: Vec<TransferId>,
    unsent: usize,
}

impl<'a> Untangler<'a> {
    fn new(transfers: &'a Transfers<'a>, groups: &Groups) -> Self {
        let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
        let mut chain = vec![0u32; tasks.len()];
        for task in tasks.ids().rev() {
            let behind = dependencies.after[task]
                .iter()
                .map(|&next| chain[next])
                .max();
            chain[task] = behind.unwrap_or(0) + u32::from(tasks.transfer[task].is_some());
        }
        let (mut group_of, mut place) = (vec![0; transfers.len()], vec![0; transfers.len()]);
        let pending = groups.iter().enumerate().map(|(group, members)| {
            for (at, &member) in members.iter().enumerate() {
                (group_of[member], place[member]) = (group, at);
            }
            let mut unready = members.to_vec();
            unready.sort_unstable_by(|a, b| b.cmp(a));
            Pending {
                ready: Vec::new(),
                height: 0,
                unready,
                unsent: members.len(),
            }
        });
        let groups = pending.collect();
        Self {
            transfers,
            group_of,
            place,
            height: transfers
                .iter()
                .map(|(_, transfer)| chain[transfer.task])
                .collect(),
            groups,
            waiting: BTreeSet::new(),
            missing: dependencies
                .before
                .iter()
                .map(|edges| edges.len() as u32)
                .collect(),
            done: vec![false; tasks.len()],
            runnable: tasks
                .ids()
                .filter(|&task| dependencies.before[task].is_empty())
                .collect(),
            search_budget: 8 * tasks.len(),
            legal: Groups::default(),
        }
    }

    fn run(mut self, splits: &mut Vec<Split>) -> Groups {
        loop {
            while let Some(task) = self.runnable.pop() {
                match self.transfers.work.tasks.transfer[task] {
                    Some(transfer) => self.arrive(transfer),
                    None => self.finish(task),
                }
            }
            let Some(&(_, tallest)) = self.waiting.last() else {
                return self.legal;
            };
            let group = self.tallest_on_circle(tallest);
            let (member, other) = (self.first_unready(group), self.groups[group].ready[0]);
            splits.push(Split {
                member,
                other,
                reason: Reason::Dependency,
            });
            self.send(group);
        }
    }

    fn arrive(&mut self, transfer: TransferId) {
        let id = self.group_of[transfer];
        let group = &mut self.groups[id];
        group.ready.push(transfer);
        if group.ready.len() == group.unsent {
            self.send(id);
        } else if self.height[transfer] > group.height {
            self.waiting.remove(&(group.height, id));
            group.height = self.height[transfer];
            self.waiting.insert((group.height, id));
        }
    }

    fn send(&mut self, id: usize) {
        let group = &mut self.groups[id];
        self.waiting
            .remove(&(std::mem::take(&mut group.height), id));
        let mut members = std::mem::take(&mut group.ready);
        group.unsent -= members.len();
        members.sort_unstable_by_key(|&member| self.place[member]);
        members
            .iter()
            .for_each(|&member| self.finish(self.transfers[member].task));
        self.legal.push(members);
    }

    fn finish(&mut self, task: TaskId) {
        self.done[task] = true;
        for &next in &self.transfers.dependencies.after[task] {
            self.missing[next] -= 1;
            self.runnable
                .extend((self.missing[next] == 0).then_some(next));
        }
    }

    fn first_unready(&mut self, group: usize) -> TransferId {
        let unready = &mut self.groups[group].unready;
        while unready
            .pop_if(|member| self.missing[self.transfers[*member].task] == 0)
            .is_some()
        {}
        unready[unready.len() - 1]
    }

    fn tallest_on_circle(&mut self, start: usize) -> usize {
        let mut trail = indexmap::IndexSet::<usize, FxBuildHasher>::default();
        let mut group = start;
        while self.waiting.len() > 1 {
            if let (first, false) = trail.insert_full(group) {
                let circle = trail.iter().skip(first).copied();
                return circle
                    .max_by_key(|&group| (self.groups[group].height, group))
                    .unwrap_or(start);
            }
            let Some(blocker) = self.blocker(group) else {
                break;
            };
            group = blocker;
        }
        start
    }

    /// A group whose ready members `group` waits for.
    fn blocker(&mut self, group: usize) -> Option<usize> {
        let mut task = self.transfers[self.first_unready(group)].task;
        while self.missing[task] > 0 {
            let before = &self.transfers.dependencies.before[task];
            self.search_budget = self.search_budget.checked_sub(before.len())?;
            task = before
                .iter()
                .copied()
                .filter(|&earlier| !self.done[earlier])
                .min()?;
        }
        self.transfers.work.tasks.transfer[task].map(|transfer| self.group_of[transfer])
    }
}
