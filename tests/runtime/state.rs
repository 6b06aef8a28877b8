//! Optimizer state: pushes, typed and flat, become updates.

use gradfuse::runtime::{
    Adam, Error, Ftrl, Gradient, Momentum, Optimizer, OptimizerState, Phase, Push, Reducer, Sgd,
    Table,
};
use gradfuse::server::OutOfRange;

use crate::sparse;

fn state(optimizer: Optimizer, workers: usize) -> OptimizerState {
    OptimizerState::new(optimizer, Table::new(4..6, 1), workers).unwrap()
}

fn index_bits(index: i32) -> f32 {
    f32::from_bits(index.cast_unsigned())
}

#[test]
fn every_pushed_scalar_is_refreshed_and_the_last_wins() {
    let (mut state, mut weight) = (
        state(Optimizer::Momentum(Momentum::new(9.0, 9.0)), 2),
        [0.0; 2],
    );
    for (momentum, expected) in [(0.0, [-1.0, 50.0]), (0.5, [-2.5, 125.0])] {
        state
            .push_flat(0, &[7.0, 1.0, -100.0, 7.0], &[1, 2, 1])
            .unwrap();
        state
            .push_flat(1, &[0.5, 3.0, -100.0, momentum], &[1, 2, 1])
            .unwrap();
        state.apply(&mut weight).unwrap();
        assert_eq!(weight, expected);
    }
}

#[test]
fn flat_pushes_equal_the_kernel_on_the_mean() {
    for lazy in [false, true] {
        let mut state = state(
            Optimizer::Adam(Adam {
                lazy,
                ..Adam::new(9.0)
            }),
            2,
        );
        let [mut weight, mut expected, mut m, mut v] = [[1.0f32; 2], [1.0; 2], [0.0; 2], [0.0; 2]];
        let mut adam = Adam {
            lazy,
            epsilon: 0.125,
            ..Adam::with_betas(0.25, 0.5, 0.75)
        };
        for row in [5, 4] {
            let scalars = [
                adam.beta1_power as f32,
                adam.beta2_power as f32,
                0.25,
                0.5,
                0.75,
                0.125,
            ];
            let values = [&scalars[..], &[2.0, 4.0], &[index_bits(row); 2]].concat();
            state
                .push_flat(0, &values, &[1, 1, 1, 1, 1, 1, 2, 2])
                .unwrap();
            assert_eq!(state.push_flat(1, &[-100.0], &[1]), Ok(Phase::Done));
            state.apply(&mut weight).unwrap();

            let mut reducer = Reducer::default();
            let rows = [row.into()];
            let mean = reducer.reduce(sparse(&rows, &[3.0], 1), 4..6, OutOfRange::Refuse);
            adam.step(&mut expected, &mut m, &mut v, mean.unwrap())
                .unwrap();
            adam.advance();
            assert_eq!(
                (weight, state.optimizer()),
                (expected, Optimizer::Adam(adam))
            );
        }
    }
}

#[test]
fn ftrl_starts_from_its_configured_accumulator() {
    let mut state = state(
        Optimizer::Ftrl(Ftrl {
            initial_accum: 9.0,
            ..Ftrl::new(1.0)
        }),
        1,
    );
    let mut weight = [0.0; 2];
    state.push_flat(0, &[4.0, index_bits(5)], &[1, 1]).unwrap();
    state.apply(&mut weight).unwrap();
    assert_eq!(weight, [0.0, -4.0 / 5.0]);
}

#[test]
fn sgd_starts_its_accumulator_when_momentum_is_first_used() {
    let (mut state, mut weight) = (state(Optimizer::Sgd(Sgd::new(1.0)), 1), [0.0; 2]);
    for (momentum, expected) in [(0.0, -4.0), (0.5, -8.0), (0.5, -11.0)] {
        let optimizer = Some(Optimizer::Sgd(Sgd {
            momentum,
            dampening: 0.75,
            ..Sgd::new(1.0)
        }));
        state
            .push(
                0,
                Push {
                    gradient: Gradient::Dense(&[4.0; 2]),
                    optimizer,
                },
            )
            .unwrap();
        state.apply(&mut weight).unwrap();
        assert_eq!(weight, [expected; 2]);
    }
}

#[test]
fn a_refused_push_changes_neither_the_round_nor_the_settings() {
    let momentum = Optimizer::Momentum(Momentum::new(0.5, 0.5));
    let mut dense = state(momentum, 2);
    let other_rule = Push {
        gradient: Gradient::None,
        optimizer: Some(Optimizer::Sgd(Sgd::new(1.0))),
    };
    let results = [
        dense.push_flat(0, &[1.0; 4], &[1, 3]),
        dense.push_flat(0, &[1.0; 4], &[1, 2, 2]),
        dense.push_flat(0, &[1.0; 4], &[1, usize::MAX, 4]),
        dense.push_flat(0, &[1.0; 5], &[2, 2, 1]),
        dense.push_flat(0, &[1.0; 5], &[1, 3, 1]),
        dense.push_flat(0, &[f32::NAN; 4], &[1, 2, 1]),
        dense.push(0, Gradient::Sparse(sparse(&[4], &[1.0], 1)).into()),
        dense.push(0, other_rule),
    ];
    assert!(results.iter().all(Result::is_err), "{results:?}");
    assert_eq!(
        (dense.phase(), dense.optimizer()),
        (Phase::Initial, momentum)
    );

    let mut rows = state(Optimizer::Ftrl(Ftrl::new(1.0)), 1);
    assert!(matches!(
        rows.push_flat(0, &[1.0, index_bits(-1)], &[1, 1]),
        Err(Error::Rows(_))
    ));
    assert_eq!(rows.push_flat(0, &[], &[0, 0]), Ok(Phase::Done));
}

#[test]
fn a_round_is_applied_once_and_only_when_done() {
    let momentum = Optimizer::Momentum(Momentum::new(1.0, 0.0));
    let (mut state, mut weight) = (state(momentum, 1), [0.0; 2]);
    state.push_flat(0, &[9.0; 4], &[1, 2, 1]).unwrap();
    state.reset();
    assert!(matches!(
        state.apply(&mut weight),
        Err(Error::Incomplete { .. })
    ));
    state.push(0, Gradient::Dense(&[1.0; 2]).into()).unwrap();
    state.apply(&mut weight).unwrap();
    assert!(matches!(
        state.apply(&mut weight),
        Err(Error::Incomplete { .. })
    ));
    assert_eq!(weight, [-1.0; 2]);
}
