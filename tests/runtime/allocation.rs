//! Once its buffers have grown, a round allocates nothing.

use gradfuse::runtime::{Adam, Ftrl, Gradient, Momentum, Optimizer, Sgd, Shard, Table};
use gradfuse::server::{OutOfRange, Sharding};

use crate::sparse;

#[test]
fn a_steady_round_allocates_nothing() {
    const ROWS: usize = 500;
    let (mut shard, table) = (Shard::new(2).unwrap(), Table::new(0..ROWS, 2));
    let optimizers = [
        (
            "sgd",
            Optimizer::Sgd(Sgd {
                momentum: 0.9,
                ..Sgd::new(0.1)
            }),
        ),
        ("momentum", Optimizer::Momentum(Momentum::new(0.1, 0.9))),
        ("adam", Optimizer::Adam(Adam::new(0.1))),
        (
            "lazy",
            Optimizer::Adam(Adam {
                lazy: true,
                ..Adam::new(0.1)
            }),
        ),
        ("ftrl", Optimizer::Ftrl(Ftrl::new(0.1))),
    ];
    for (name, optimizer) in optimizers {
        shard
            .add(name, table.clone(), vec![0.0; 2 * ROWS], optimizer)
            .unwrap();
    }
    shard
        .add_federated("average", table, vec![0.0; 2 * ROWS])
        .unwrap();

    let (values, mut out, mut parts) = ([0.5; 2 * ROWS], [0.0; 2 * ROWS], Vec::new());
    let mut round = |count: usize, stride: usize| {
        let indices = std::array::from_fn::<_, ROWS, _>(|i| (i * stride % ROWS) as i64);
        let rows = sparse(&indices[..count], &values[..2 * count], 2);
        Sharding::new(ROWS, 1)
            .unwrap()
            .route(rows, OutOfRange::Refuse, &mut parts)
            .unwrap();
        for worker in 0..2 {
            shard
                .push("sgd", worker, Gradient::Dense(&values).into())
                .unwrap();
            shard
                .push_flat("momentum", worker, &[0.5; 2 * ROWS + 2], &[1, 2 * ROWS, 1])
                .unwrap();
            shard
                .push("adam", worker, Gradient::Sparse(parts[0].view()).into())
                .unwrap();
            shard
                .push("lazy", worker, Gradient::Sparse(rows).into())
                .unwrap();
            shard
                .push_flat("ftrl", worker, &[0.5, 0.5, f32::from_bits(7)], &[2, 1])
                .unwrap();
            shard.push_weighted("average", worker, &values, 3).unwrap();
        }
        for worker in 0..2 {
            for name in ["sgd", "momentum", "adam", "ftrl", "average"] {
                shard.pull(name, worker, &mut out).unwrap();
            }
            shard
                .pull_rows("lazy", worker, rows.indices(), &mut out[..2 * count])
                .unwrap();
        }
    };

    // The first round touches one row only; later ones touch more, through either way of sorting.
    assert!(allocation_counter::measure(|| round(ROWS, 0)).count_total > 0);
    for count in [ROWS, 65, 64, 3, 0] {
        assert_eq!(
            allocation_counter::measure(|| round(count, 7)).count_total,
            0,
            "{count} rows"
        );
    }
}
