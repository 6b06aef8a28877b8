//! Sharding, routing and the reduction of sparse gradients.

use std::collections::BTreeMap;

use gradfuse::runtime::{Error, Reducer};
use gradfuse::server::{OutOfRange, ShardError, Sharding, SparseGradient};
use itertools::Itertools;
use proptest::prelude::*;
use serde::Deserialize;

use crate::{fixture, seeded, sparse};

#[derive(Deserialize)]
struct Vectors {
    tables: Vec<Dealt>,
    errors: Vec<Refused>,
    reduce_sparse_gradient: Vec<Reduction>,
}

#[derive(Deserialize)]
struct Dealt {
    first_dim: usize,
    server_num: usize,
    rows: Vec<usize>,
    offsets: Vec<usize>,
}

#[derive(Deserialize)]
struct Refused {
    first_dim: i64,
    rank_id: i64,
    server_num: i64,
}

#[derive(Deserialize)]
struct Reduction {
    first_dim: usize,
    row_len: usize,
    indices: Vec<i64>,
    grad: Vec<f32>,
    expected_indices: Vec<usize>,
    expected_grad: Vec<f32>,
}

#[test]
fn shards_are_mindspores() {
    let vectors: Vectors = fixture("shards.json");
    for table in vectors.tables {
        let sharding = Sharding::new(table.first_dim, table.server_num).unwrap();
        let expected = table
            .offsets
            .iter()
            .zip(&table.rows)
            .map(|(&first, rows)| first..first + rows);
        itertools::assert_equal(sharding.shards(), expected.clone());
        itertools::assert_equal(
            (0..table.server_num).map(|server| sharding.shard(server).unwrap()),
            expected,
        );
    }
    // The types rule out the cases with a negative number.
    let unsigned = vectors.errors.iter().filter_map(|case| {
        let numbers = [case.first_dim, case.server_num, case.rank_id];
        numbers
            .into_iter()
            .flat_map(usize::try_from)
            .collect_tuple()
    });
    let results = unsigned
        .map(|(rows, servers, server)| Sharding::new(rows, servers)?.shard(server))
        .collect_vec();
    assert!(
        !results.is_empty() && results.iter().all(Result::is_err),
        "{results:?}"
    );
}

#[test]
fn the_largest_table_is_sharded_at_once() {
    let servers = usize::MAX / 2;
    let sharding = Sharding::new(usize::MAX, servers).unwrap();
    assert_eq!(sharding.shard(servers - 1), Ok(usize::MAX - 2..usize::MAX));
    assert_eq!(sharding.owner(usize::MAX - 1), Some(servers - 1));
    assert_eq!(Sharding::new(usize::MAX, 1).unwrap().owner(7), Some(0));
}

#[test]
fn reduction_is_mindspores() {
    for case in fixture::<Vectors>("shards.json").reduce_sparse_gradient {
        let mut reducer = Reducer::default();
        let gradient = sparse(&case.indices, &case.grad, case.row_len);
        let reduced = reducer
            .reduce(gradient, 0..case.first_dim, OutOfRange::Drop)
            .unwrap();
        assert_eq!(reduced.rows().collect_vec(), case.expected_indices);
        assert_eq!(reduced.to_vec(), case.expected_grad);
    }
}

#[test]
fn rows_outside_the_table_are_refused_unless_dropped() {
    for index in [-1, 4, i64::MIN, i64::MAX] {
        let indices = [2, index];
        let gradient = sparse(&indices, &[1.0, 2.0], 1);
        let expected = ShardError::OutOfRange {
            index,
            position: 1,
            rows: 0..4,
        };
        let sharding = Sharding::new(4, 2).unwrap();
        let routed = sharding.route(gradient, OutOfRange::default(), &mut Vec::new());
        assert_eq!(routed, Err(expected.clone()));
        let mut reducer = Reducer::default();
        let refused = reducer.reduce(gradient, 0..4, OutOfRange::default());
        assert_eq!(refused.unwrap_err(), Error::Rows(expected));
        let kept = reducer.reduce(gradient, 0..4, OutOfRange::Drop).unwrap();
        assert_eq!(kept.rows().collect_vec(), [2]);
    }
}

#[test]
fn a_gradient_has_one_whole_row_for_each_index() {
    let ragged = ShardError::Ragged {
        values: 3,
        indices: 2,
        width: 2,
    };
    assert_eq!(SparseGradient::new(&[0, 1], &[1.0; 3], 2), Err(ragged));
    assert_eq!(
        SparseGradient::<f32>::new(&[0], &[], 0),
        Err(ShardError::NoWidth)
    );
}

/// Values of very unlike sizes, so that any other order of summing shows.
fn values(count: usize) -> Vec<f32> {
    (0..count)
        .map(|i| (i as f32).sin() * 10f32.powi(i as i32 % 7))
        .collect()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn rows_ascend_and_are_summed_in_the_order_given(
        picks in prop::collection::vec(-2..60i64, 0..400),
        stride in prop::sample::select(vec![1, 97, 1 << 20, (1 << 55) + 1]),
        width in prop::sample::select(vec![1, 3, 4, 8, 11, 16, 32]),
    ) {
        let indices = picks.iter().map(|pick| pick * stride).collect_vec();
        let (values, rows) = (values(picks.len() * width), 3 * stride as usize..50 * stride as usize);
        let mut expected = BTreeMap::new();
        for (&index, terms) in indices.iter().zip(values.chunks(width)) {
            if rows.contains(&(index as usize)) {
                let sums = expected.entry(index as usize - rows.start).or_insert(vec![0.0; width]);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
        let mut reducer = Reducer::default();
        let reduced = reducer.reduce(sparse(&indices, &values, width), rows, OutOfRange::Drop).unwrap();
        prop_assert_eq!(reduced.rows().collect_vec(), expected.keys().copied().collect_vec());
        prop_assert_eq!(reduced.to_vec(), expected.into_values().concat());
    }

    #[test]
    fn each_server_gets_its_own_rows_in_order(
        indices in prop::collection::vec(-2..40i64, 0..60),
        rows in 1..36usize,
        servers in 1..9usize,
    ) {
        let (values, sharding) = (values(indices.len() * 2), Sharding::new(rows, servers).unwrap());
        let mut parts = Vec::new();
        sharding.route(sparse(&[0], &[9.0], 1), OutOfRange::Drop, &mut parts).unwrap();
        sharding.route(sparse(&[0], &[9.0; 2], 2), OutOfRange::Drop, &mut parts).unwrap();
        sharding.route(sparse(&indices, &values, 2), OutOfRange::Drop, &mut parts).unwrap();
        for (part, shard) in parts.into_iter().zip_eq(sharding.shards()) {
            let pairs = indices.iter().copied().zip(values.chunks(2));
            let (own, own_values): (Vec<_>, Vec<_>) = pairs.filter(|&(i, _)| shard.contains(&(i as usize))).unzip();
            prop_assert_eq!(part.into_parts(), (own, own_values.concat()));
        }
    }
}
