//! The server shard, from one thread and from many.

use std::thread;
use std::time::Duration;

use gradfuse::runtime::{
    Adam, Error, Gradient, Optimizer, OptimizerState, Phase, Sgd, Shard, Table,
};
use gradfuse::server::OutOfRange;

use crate::sparse;

const SGD: Optimizer = Optimizer::Sgd(Sgd {
    lr: 1.0,
    momentum: 0.0,
    dampening: 0.0,
    weight_decay: 0.0,
    nesterov: false,
});

fn shard(workers: usize) -> Shard {
    let mut shard = Shard::new(workers)
        .unwrap()
        .with_timeout(Duration::from_secs(60));
    shard
        .add("w", Table::new(0..2, 1), vec![0.0; 2], SGD)
        .unwrap();
    shard
}

fn push(shard: &Shard, worker: usize, value: f32) -> Result<Phase, Error> {
    shard.push("w", worker, Gradient::Dense(&[value; 2]).into())
}

fn pull(shard: &Shard, worker: usize) -> Result<f32, Error> {
    let mut weight = [f32::NAN; 2];
    shard.pull("w", worker, &mut weight).map(|()| weight[1])
}

#[test]
fn every_thread_sees_every_round_once() {
    const WORKERS: usize = 4;
    let (adam, table) = (Optimizer::Adam(Adam::new(0.1)), Table::new(10..13, 1));
    let rows = |worker: usize, round: usize| {
        (
            [10 + (worker * round % 3) as i64],
            [((worker + round) as f32).sin()],
        )
    };

    let (mut alone, mut weight) = (
        OptimizerState::new(adam, table.clone(), WORKERS).unwrap(),
        [1.0; 3],
    );
    let expected = std::array::from_fn::<_, 200, _>(|round| {
        for worker in 0..WORKERS {
            let (index, value) = rows(worker, round);
            alone
                .push(worker, Gradient::Sparse(sparse(&index, &value, 1)).into())
                .unwrap();
        }
        alone.apply(&mut weight).unwrap();
        [weight[2], weight[0]]
    });

    let mut shard = shard(WORKERS);
    shard.add("table", table, vec![1.0; 3], adam).unwrap();
    let work = |worker: usize| {
        for (round, expected) in expected.iter().enumerate() {
            let ((index, value), mut pulled) = (rows(worker, round), [0.0; 2]);
            push(&shard, worker, worker as f32).unwrap();
            shard
                .push(
                    "table",
                    worker,
                    Gradient::Sparse(sparse(&index, &value, 1)).into(),
                )
                .unwrap();
            shard
                .pull_rows("table", worker, &[12, 10], &mut pulled)
                .unwrap();
            assert_eq!(
                (pull(&shard, worker), &pulled),
                (Ok(-1.5 * (round + 1) as f32), expected)
            );
        }
    };
    thread::scope(|threads| {
        (0..WORKERS).for_each(|worker| drop(threads.spawn(move || work(worker))))
    });
}

#[test]
fn a_fast_worker_cannot_spoil_a_slow_ones_pull() {
    let shard = shard(2);
    assert_eq!(pull(&shard, 0), Ok(0.0));
    assert_eq!(push(&shard, 0, 1.0), Ok(Phase::Aggregating));
    assert_eq!(
        push(&shard, 0, 9.0).unwrap_err().cause(),
        &Error::NotPulled(0)
    );
    assert_eq!(push(&shard, 1, 3.0), Ok(Phase::Done));
    assert_eq!(
        push(&shard, 1, 3.0).unwrap_err().cause(),
        &Error::NotPulled(1)
    );
    assert_eq!(pull(&shard, 0), Ok(-2.0));
    assert_eq!(push(&shard, 0, 5.0), Ok(Phase::Aggregating));
    assert_eq!(pull(&shard, 1), Ok(-2.0));
}

#[test]
fn a_pull_that_times_out_names_the_missing_and_can_be_tried_again() {
    let shard = shard(3).with_timeout(Duration::from_millis(1));
    push(&shard, 1, 3.0).unwrap();
    let error = pull(&shard, 1).unwrap_err();
    assert_eq!(
        error.to_string(),
        "parameter \"w\": workers [0, 2] did not push within 1ms"
    );
    push(&shard, 0, 0.0).unwrap();
    push(&shard, 2, 0.0).unwrap();
    assert_eq!(pull(&shard, 1), Ok(-1.0));
}

#[test]
fn closing_wakes_a_waiting_pull() {
    let shard = shard(2);
    push(&shard, 0, 1.0).unwrap();
    thread::scope(|threads| {
        let waiting = threads.spawn(|| pull(&shard, 0));
        shard.close();
        assert_eq!(waiting.join().unwrap().unwrap_err().cause(), &Error::Closed);
    });
    assert_eq!(push(&shard, 1, 1.0).unwrap_err().cause(), &Error::Closed);
    assert_eq!(pull(&shard, 1), Ok(0.0));
}

#[test]
fn a_federated_parameter_becomes_the_average() {
    let mut shard = Shard::new(2).unwrap();
    shard
        .add_federated("w", Table::new(0..2, 1), vec![7.0; 2])
        .unwrap();
    assert!(matches!(
        push(&shard, 0, 1.0).unwrap_err().cause(),
        Error::WrongPush(_)
    ));
    for (before, after) in [(7.0, 3.0), (3.0, 3.0)] {
        shard.push_weighted("w", 0, &[6.0; 2], 3).unwrap();
        assert_eq!(pull(&shard, 1), Ok(before));
        shard.push_weighted("w", 1, &[6.0; 2], 1).unwrap();
        assert_eq!([pull(&shard, 0), pull(&shard, 1)], [Ok(after), Ok(after)]);
    }
}

#[test]
fn a_shard_may_be_empty_and_may_drop_padding() {
    let (mut shard, adam) = (shard(1), Optimizer::Adam(Adam::new(0.1)));
    let padded = Table {
        out_of_range: OutOfRange::Drop,
        ..Table::new(0..1, 1)
    };
    shard
        .add("empty", Table::new(3..3, 4), vec![], adam)
        .unwrap();
    shard.add("padded", padded, vec![5.0], adam).unwrap();
    assert_eq!(
        shard.push("empty", 0, Gradient::None.into()),
        Ok(Phase::Done)
    );
    let mut rows = [9.0; 2];
    shard.pull_rows("padded", 0, &[-1, 0], &mut rows).unwrap();
    assert_eq!(rows, [0.0, 5.0]);
}

#[test]
fn bad_requests_say_what_is_wrong() {
    let mut shard = shard(2);
    let errors = [
        shard.add("w", Table::new(0..1, 1), vec![0.0], SGD),
        shard.add("v", Table::new(0..2, 2), vec![0.0], SGD),
        shard.pull("v", 0, &mut []),
        shard.pull("w", 2, &mut []),
        shard.pull("w", 0, &mut []),
        shard.pull_rows("w", 0, &[2], &mut [0.0]),
    ];
    assert_eq!(
        errors.map(|result| result.unwrap_err().to_string()),
        [
            "parameter \"w\": the shard already holds it",
            "parameter \"v\": the weight has 1 values, expected 4",
            "parameter \"v\": the shard does not hold it",
            "there is no worker 2: they are numbered 0..2",
            "parameter \"w\": the output has 0 values, expected 2",
            "parameter \"w\": index 2, at position 0, is outside rows 0..2",
        ]
    );
}
