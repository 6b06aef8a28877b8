//! Replica groups: every spelling of the same groups gets the same name.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::syntax::Cursor;
use crate::ir::Name;

/// The most devices that one spelling is expanded to.
const MAX_DEVICES: u64 = 1 << 20;
/// The most for a whole module. Past it, groups are equal only if they are spelled alike.
const EXPANSION_BUDGET: u64 = 1 << 25;
/// Up to this many devices, the name lists them.
const MAX_LISTED: usize = 64;

type Groups = Vec<Vec<u64>>;

/// A digest that is the same in every process.
pub(super) fn digest(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

pub(super) struct GroupNames<'t> {
    known: FxHashMap<&'t str, Name>,
    budget: u64,
    replicas: Option<u64>,
}

impl<'t> GroupNames<'t> {
    /// `replicas` is what `{}` stands for, if the module says.
    pub fn new(replicas: Option<u64>) -> Self {
        Self {
            known: FxHashMap::default(),
            budget: EXPANSION_BUDGET,
            replicas,
        }
    }

    pub fn name(&mut self, spelling: &'t str) -> Name {
        if let Some(known) = self.known.get(spelling) {
            return known.clone();
        }
        let name = self
            .expand(spelling)
            .map_or_else(|| spelling.into(), name_of);
        self.known.insert(spelling, name.clone());
        name
    }

    fn expand(&mut self, spelling: &str) -> Option<Groups> {
        let mut cursor = Cursor::new(spelling);
        let groups = match cursor.peek()? {
            b'{' => self.listed(&mut cursor),
            b'[' => self.iota(&mut cursor),
            _ => self.mesh(&mut cursor),
        };
        groups.filter(|_| cursor.peek().is_none())
    }

    /// `{{0,2},{1,3}}`
    fn listed(&mut self, cursor: &mut Cursor<'_>) -> Option<Groups> {
        let mut groups = Vec::new();
        cursor
            .list(*b"{}", |cursor| {
                cursor.numbers(*b"{}").map(|group| groups.push(group))
            })
            .ok()?;
        match self.replicas {
            Some(replicas) if groups.is_empty() => Some(vec![self.transposed(&[replicas], &[0])?]),
            _ => Some(groups),
        }
    }

    /// `[2,2]<=[2,2]T(1,0)`: the number of groups, their size, and the devices to deal out.
    fn iota(&mut self, cursor: &mut Cursor<'_>) -> Option<Groups> {
        let [count, size] = cursor.numbers(*b"[]").ok()?[..] else {
            return None;
        };
        (cursor.eat(b'<') && cursor.eat(b'=')).then_some(())?;
        let devices = self.device_order(cursor)?;
        (count.checked_mul(size)? == devices.len() as u64).then(|| deal(&devices, size))
    }

    /// `[2,2]` or `[2,2]T(1,0)`
    fn device_order(&mut self, cursor: &mut Cursor<'_>) -> Option<Vec<u64>> {
        let dims = cursor.numbers(*b"[]").ok()?;
        let order = if cursor.eat(b'T') {
            cursor.numbers(*b"()").ok()?
        } else {
            (0..dims.len() as u64).collect()
        };
        self.transposed(&dims, &order)
    }

    /// `mesh['a'=2,'b'=4], device_ids=(...) {'a','b':(1)2}`: a group's devices differ only along
    /// the axes in the braces.
    fn mesh(&mut self, cursor: &mut Cursor<'_>) -> Option<Groups> {
        cursor.eat_word("mesh").then_some(())?;
        let axes = mesh_axes(cursor)?;
        let devices = if cursor.eat_device_ids() {
            Some(self.device_ids(cursor)?)
        } else {
            None
        };
        let spans = spans(cursor, &axes)?;

        // Cutting the mesh wherever a span begins or ends leaves each dimension in or out whole.
        let total = axes.last()?.1.to;
        let cuts = spans
            .iter()
            .flat_map(|span| [span.from, span.to])
            .chain([1, total])
            .sorted()
            .dedup()
            .collect_vec();
        let dims: Vec<u64> = cuts
            .iter()
            .tuple_windows()
            .map(|(&from, &to)| to.is_multiple_of(from).then(|| to / from))
            .collect::<Option<_>>()?;
        let place = |cut| cuts.partition_point(|&earlier| earlier < cut) as u64;
        let inner = spans
            .iter()
            .flat_map(|span| place(span.from)..place(span.to))
            .collect_vec();
        let outer = (0..dims.len() as u64).filter(|dim| !inner.contains(dim));
        let mut order =
            self.transposed(&dims, &outer.chain(inner.iter().copied()).collect_vec())?;
        if let Some(devices) = devices {
            (devices.len() == order.len()).then_some(())?;
            order
                .iter_mut()
                .for_each(|place| *place = devices[*place as usize]);
        }
        Some(deal(
            &order,
            inner.iter().map(|&dim| dims[dim as usize]).product(),
        ))
    }

    /// `(0,2,1,3)` or `([2,2]T(1,0))`
    fn device_ids(&mut self, cursor: &mut Cursor<'_>) -> Option<Vec<u64>> {
        let mut inside = *cursor;
        if !(inside.eat(b'(') && inside.peek() == Some(b'[')) {
            return cursor.numbers(*b"()").ok();
        }
        *cursor = inside;
        self.device_order(cursor).filter(|_| cursor.eat(b')'))
    }

    /// 0, 1, 2, ... laid out as `dims`, and read again with the dimensions in `order`.
    fn transposed(&mut self, dims: &[u64], order: &[u64]) -> Option<Vec<u64>> {
        let count = dims
            .iter()
            .try_fold(1u64, |count, &dim| count.checked_mul(dim))?;
        let is_permutation = order.iter().copied().sorted().eq(0..dims.len() as u64);
        (is_permutation && (1..=MAX_DEVICES).contains(&count)).then_some(())?;
        self.budget = self.budget.checked_sub(count)?;
        let mut ids = vec![0];
        for dim in order
            .iter()
            .map(|&dim| dim as usize)
            .filter(|&dim| dims[dim] > 1)
        {
            let stride: u64 = dims[dim + 1..].iter().product();
            ids = ids
                .iter()
                .flat_map(|id| (0..dims[dim]).map(move |step| id + step * stride))
                .collect();
        }
        Some(ids)
    }
}

/// An axis or a part of one: the products of all sizes before its start and before its end.
#[derive(Clone, Copy)]
struct Span {
    from: u64,
    to: u64,
}

/// `['a'=2,'b'=4]`
fn mesh_axes<'t>(cursor: &mut Cursor<'t>) -> Option<Vec<(&'t str, Span)>> {
    const MAX_AXES: usize = 64;
    let mut sizes = Vec::new();
    let axis = |cursor: &mut Cursor<'t>| {
        let name = cursor.string()?;
        cursor.expect(b'=', "`=`")?;
        cursor.number().map(|size| sizes.push((name, size)))
    };
    cursor.list(*b"[]", axis).ok()?;
    (sizes.len() <= MAX_AXES).then_some(())?;
    let mut to = 1u64;
    let spans = sizes.into_iter().map(|(name, size)| {
        let from = to;
        to = from.checked_mul(size).filter(|&to| to > 0)?;
        Some((name, Span { from, to }))
    });
    spans.collect()
}

/// `{'a','b':(2)4}`, where `(2)4` is the 4 that follows a factor of 2 in its axis.
fn spans<'t>(cursor: &mut Cursor<'t>, axes: &[(&str, Span)]) -> Option<Vec<Span>> {
    let mut named = Vec::new();
    let span = |cursor: &mut Cursor<'t>| {
        let name = cursor.string()?;
        let part = if cursor.eat(b':') {
            Some((cursor.numbers(*b"()")?, cursor.number()?))
        } else {
            None
        };
        named.push((name, part));
        Ok(())
    };
    cursor.list(*b"{}", span).ok()?;
    let spans = named.into_iter().map(|(name, part)| {
        let axis = axes.iter().find(|(axis, _)| *axis == name)?.1;
        let Some((before, size)) = part else {
            return Some(axis);
        };
        let from = axis
            .from
            .checked_mul(before.into_iter().exactly_one().ok()?)?;
        let to = from.checked_mul(size)?;
        axis.to.is_multiple_of(to).then_some(Span { from, to })
    });
    spans.collect()
}

fn deal(devices: &[u64], group_size: u64) -> Groups {
    devices
        .chunks(group_size as usize)
        .map(<[u64]>::to_vec)
        .collect()
}

/// The order within a group places an all-gather's data and rounds an all-reduce, so it counts.
/// The order of the groups means nothing.
fn name_of(mut groups: Groups) -> Name {
    groups.sort_unstable();
    if groups.iter().map(Vec::len).sum::<usize>() > MAX_LISTED {
        return format!(
            "{}x{}-{:016x}",
            groups.len(),
            groups[0].len(),
            digest(&groups)
        )
        .into();
    }
    let listed = groups
        .iter()
        .map(|group| format!("{{{}}}", group.iter().format(",")));
    format!("{{{}}}", listed.format(",")).into()
}
