//! Holding a partition to the memory limit.

use super::{Groups, Issue, Schedule, Slot, Split, legalize, list_schedule};
use crate::analysis::Transfers;
use crate::cost::memory::{self, Lifetimes};
use crate::plan::Reason;
use crate::{Error, Options};

/// Schedules the `proposed` groups, halving those that hold memory where there is none.
pub(crate) fn fit(
    transfers: &Transfers,
    proposed: &Groups,
    issue: Issue,
    options: &Options,
    limit_bytes: u64,
) -> Result<Schedule, Error> {
    let work = &transfers.work;
    let mut splits = Vec::new();
    let mut groups = legalize(transfers, proposed, options, &mut splits)?;
    let mut issue = issue;
    let mut least_peak_bytes = u64::MAX;
    for round in 0.. {
        let schedule =
            list_schedule(transfers, &groups, issue).expect("legal groups have no cycle");
        let lifetimes = Lifetimes::new(work, &schedule);
        let profile = lifetimes.profile(work, &schedule);
        least_peak_bytes = least_peak_bytes.min(profile.iter().copied().max().unwrap_or(0));
        if least_peak_bytes <= limit_bytes {
            return Ok(Schedule { splits, ..schedule });
        }
        if groups.len() < transfers.len() {
            // Halving one bucket can push the excess to the next; the rounds must stay few.
            let suspects = (round < 24)
                .then(|| suspects(transfers, &schedule, &lifetimes, &profile, limit_bytes));
            groups = halve(
                &schedule.buckets,
                suspects.filter(|suspects| suspects.contains(&true)),
                &mut splits,
            );
        } else if issue == Issue::Early {
            issue = Issue::InPlace;
        } else {
            break;
        }
    }
    // A fused input can need less than its members would alone.
    if let Some(input) = Schedule::of_input_within_caps(transfers, options) {
        least_peak_bytes = least_peak_bytes.min(memory::peak(work, &input));
        if least_peak_bytes <= limit_bytes {
            return Ok(input);
        }
    }
    Err(Error::MemoryLimit {
        limit_bytes,
        least_peak_bytes,
    })
}

/// Schedules exactly these `groups`, in this order, or says why it cannot.
pub(crate) fn in_turn(
    transfers: &Transfers,
    groups: &Groups,
    options: &Options,
    limit_bytes: u64,
) -> Result<Schedule, Error> {
    let is_legal = legalize(transfers, groups, options, &mut Vec::new())?.len() == groups.len()
        && groups.iter().all(|group| !group.is_empty());
    let is_complete = groups.iter().map(<[_]>::len).sum::<usize>() == transfers.len();
    let schedule = (is_legal && is_complete)
        .then(|| list_schedule(transfers, groups, Issue::InTurn))
        .flatten();
    let schedule = schedule.ok_or_else(|| {
        Error::InvalidPlan("this graph cannot send exactly these buckets in this order".into())
    })?;
    match memory::peak(&transfers.work, &schedule) {
        least_peak_bytes if least_peak_bytes > limit_bytes => Err(Error::MemoryLimit {
            limit_bytes,
            least_peak_bytes,
        }),
        _ => Ok(schedule),
    }
}

/// By bucket: whether it has several members, and holds one of them at a step over the limit.
fn suspects(
    transfers: &Transfers,
    schedule: &Schedule,
    lifetimes: &Lifetimes,
    profile: &[u64],
    limit_bytes: u64,
) -> Vec<bool> {
    let mut over_before = vec![0u32];
    over_before.extend(profile.iter().scan(0, |count, &live| {
        *count += u32::from(live > limit_bytes);
        Some(*count)
    }));
    let mut step_of = vec![0; transfers.work.tasks.len()];
    for (at, &slot) in schedule.steps.iter().enumerate() {
        match slot {
            Slot::Op(task) => step_of[task] = at,
            Slot::Bucket(bucket) => schedule.buckets[bucket]
                .iter()
                .for_each(|&member| step_of[transfers[member].task] = at),
        }
    }
    let dependencies = &transfers.dependencies;
    let buckets = schedule.buckets.iter().zip(&lifetimes.flights);
    let suspects = buckets.map(|(members, &(issue, wait))| {
        let (mut from, mut to) = (issue as usize, wait as usize);
        for transfer in members.iter().map(|&member| &transfers[member]) {
            let ready = dependencies.before[transfer.task]
                .iter()
                .map(|&task| step_of[task])
                .max();
            let first_use = dependencies.after[transfer.task]
                .iter()
                .map(|&task| step_of[task])
                .min();
            from = from.min(ready.filter(|_| !transfer.is_fetch()).unwrap_or(from));
            to = to.max(first_use.unwrap_or(to));
        }
        members.len() > 1 && over_before[(to + 1).min(profile.len())] > over_before[from]
    });
    suspects.collect()
}

/// Halves the chosen buckets, or all of them.
fn halve(buckets: &Groups, chosen: Option<Vec<bool>>, splits: &mut Vec<Split>) -> Groups {
    let mut halved = Groups::default();
    for (at, members) in buckets.iter().enumerate() {
        let cut = if chosen.as_ref().is_none_or(|chosen| chosen[at]) {
            members.len() / 2
        } else {
            0
        };
        if cut > 0 {
            splits.push(Split {
                member: members[cut],
                other: members[cut - 1],
                reason: Reason::Memory,
            });
            halved.push(members[..cut].iter().copied());
        }
        halved.push(members[cut..].iter().copied());
    }
    halved
}
