//! The update rules, against vectors recorded from MindSpore and against their formulas.

use std::collections::BTreeMap;

use gradfuse::runtime::{
    Adam, Error, FirstStep, Ftrl, Momentum, Operand, Optimizer, OptimizerKind, Reducer, Sgd, Slot,
    Table,
};
use gradfuse::server::{OutOfRange, SparseGradient};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{fixture, sparse};

type State = BTreeMap<String, Vec<f32>>;

#[derive(Deserialize)]
struct Vectors {
    tolerance: Tolerance,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Tolerance {
    abs: f64,
    rel: f64,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    op: String,
    attrs: Map<String, Value>,
    shape: Vec<usize>,
    initial: State,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    inputs: Inputs,
    expected: State,
}

#[derive(Deserialize)]
struct Inputs {
    grad: Vec<f32>,
    #[serde(default)]
    indices: Vec<i64>,
    #[serde(flatten)]
    scalars: BTreeMap<String, f32>,
}

impl Case {
    fn optimizer(&self) -> Optimizer {
        let kind = self.op.trim_start_matches("FusedSparse").parse().unwrap();
        Optimizer::from_attrs(kind, |name| self.attrs.get(name)).unwrap()
    }

    fn step(&self, state: &mut State, inputs: &Inputs) {
        let optimizer = self.optimizer();
        let width = self.shape[1..].iter().product();
        let table = Table {
            out_of_range: OutOfRange::Drop,
            ..Table::new(0..self.shape[0], width)
        };
        let mut state: BTreeMap<_, _> = state
            .iter_mut()
            .map(|(name, values)| (&name[..], values))
            .collect();
        let operands = optimizer.kind().inputs().iter().map(|&slot| match slot {
            Slot::Grad => Operand::Value(&inputs.grad),
            Slot::Indices => Operand::Indices(&inputs.indices),
            _ if slot.is_state() => Operand::State(state.remove(slot.name()).unwrap()),
            _ => Operand::Value(std::slice::from_ref(&inputs.scalars[slot.name()])),
        });
        optimizer
            .launch(
                &mut operands.collect::<Vec<_>>(),
                &table,
                &mut Reducer::default(),
            )
            .unwrap();
    }
}

impl Tolerance {
    fn check(&self, got: &[impl Into<f64> + Copy], expected: &[f32], place: &str) {
        assert_eq!(got.len(), expected.len(), "{place}");
        for (at, (&got, &expected)) in got.iter().zip(expected).enumerate() {
            let (got, expected) = (got.into(), f64::from(expected));
            let close = (got - expected).abs() <= self.abs + self.rel * expected.abs();
            assert!(close, "{place}[{at}] is {got}, expected {expected}");
        }
    }
}

#[test]
fn every_optimizer_vector_is_reproduced() {
    let Vectors { tolerance, cases } = fixture("optimizers.json");
    assert!(!cases.is_empty());
    for case in cases {
        let mut state = case.initial.clone();
        for (number, step) in case.steps.iter().enumerate() {
            case.step(&mut state, &step.inputs);
            for (name, expected) in &step.expected {
                tolerance.check(
                    &state[name],
                    expected,
                    &format!("{}, step {number}: {name}", case.name),
                );
            }
        }
    }
}

#[test]
fn sgd_in_f64_keeps_what_f32_rounds_away() {
    let sgd = Sgd {
        momentum: 0.5,
        weight_decay: 0.25,
        nesterov: true,
        ..Sgd::new(1e-10)
    };
    let (mut weight, mut accum) = ([4.0f64], [9.0]);
    sgd.step(&mut weight, &mut accum, FirstStep::Yes, &[1.0])
        .unwrap();
    assert_eq!((weight, accum), ([4.0 - 1e-10 * 3.0], [2.0]));
}

#[test]
fn long_tensors_get_the_bits_of_single_elements() {
    let sgd = Sgd {
        momentum: 0.9,
        dampening: 0.1,
        weight_decay: 0.01,
        ..Sgd::new(0.1)
    };
    let wave = |phase: f32| {
        (0..131)
            .map(|i| (i as f32 + phase).sin())
            .collect::<Vec<_>>()
    };
    let (mut together, grad) = ([wave(0.0), wave(1.0), wave(2.0)], wave(3.0));
    let mut apart = together.clone();
    let [weight, accum, stat] = &mut together;
    sgd.step(weight, accum, FirstStep::Where(stat), &grad)
        .unwrap();
    let [weight, accum, stat] = &mut apart;
    for i in 0..grad.len() {
        let first = FirstStep::Where(&mut stat[i..=i]);
        sgd.step(&mut weight[i..=i], &mut accum[i..=i], first, &grad[i..=i])
            .unwrap();
    }
    assert_eq!(together, apart);
}

#[test]
fn momentum_honours_nesterov_and_the_gradient_scale() {
    let rule = Momentum {
        gradient_scale: 0.5,
        nesterov: true,
        ..Momentum::new(0.25, 0.5)
    };
    let (mut weight, mut accum) = ([10.0], [4.0]);
    rule.step(&mut weight, &mut accum, &[8.0]).unwrap();
    assert_eq!((weight, accum), ([10.0 - (4.0 + 6.0 * 0.5) * 0.25], [6.0]));
}

fn adam(lazy: bool, nesterov: bool) -> Optimizer {
    Optimizer::Adam(Adam {
        lazy,
        nesterov,
        ..Adam::new(0.1)
    })
}

/// Three rows of a weight and of its state, after a sparse optimizer's step.
fn stepped(optimizer: Optimizer, gradient: SparseGradient<f32>) -> [Vec<f32>; 3] {
    let mut state = [1.0, 0.5, 0.25].map(|value| vec![value; 3 * gradient.width()]);
    let ([weight, first, second], mut reducer) = (&mut state, Reducer::default());
    let grad = reducer.reduce(gradient, 0..3, OutOfRange::Refuse).unwrap();
    match optimizer {
        Optimizer::Adam(adam) => adam.step(weight, first, second, grad).unwrap(),
        Optimizer::Ftrl(ftrl) => ftrl.step(weight, first, second, grad).unwrap(),
        _ => panic!("{optimizer:?} is dense"),
    }
    state
}

#[test]
fn adam_moves_an_untouched_row_as_if_its_gradient_were_zero() {
    for nesterov in [false, true] {
        let after = |rows, values| stepped(adam(false, nesterov), sparse(rows, values, 1));
        assert_eq!(after(&[1], &[2.0]), after(&[0, 1, 2], &[0.0, 2.0, 0.0]));
        assert_eq!(after(&[], &[]), after(&[0, 1, 2], &[0.0; 3]));
        assert!(after(&[], &[])[0].iter().all(|&weight| weight < 1.0));
    }
}

#[test]
fn an_idle_moment_reaches_zero() {
    let ([mut weight, mut m, mut v], mut reducer) = ([[1.0f32]; 3], Reducer::default());
    let nothing = reducer.reduce(sparse(&[], &[], 1), 0..1, OutOfRange::Refuse);
    let (adam, nothing) = (Adam::new(0.1), nothing.unwrap());
    for _ in 0..1000 {
        adam.step(&mut weight, &mut m, &mut v, nothing).unwrap();
    }
    assert_eq!(m, [0.0]);
}

#[test]
fn an_empty_gradient_leaves_lazy_adam_and_ftrl_alone() {
    for optimizer in [adam(true, false), Optimizer::Ftrl(Ftrl::new(0.1))] {
        let state = stepped(optimizer, sparse(&[], &[], 1));
        assert_eq!(state, [[1.0; 3], [0.5; 3], [0.25; 3]]);
    }
}

#[test]
fn wide_rows_get_the_bits_of_single_columns() {
    const WIDTH: usize = 601;
    let rows = [2, 0, 2, 2, 0, 0, 2, 2, 2, 0, 2];
    let values = (0..rows.len() * WIDTH)
        .map(|i| (i as f32).sin())
        .collect_vec();
    let column = |values: &[f32], at| values.iter().copied().skip(at).step_by(WIDTH).collect_vec();
    let ftrl = Optimizer::Ftrl(Ftrl::new(0.1));
    let steep = Optimizer::Ftrl(Ftrl {
        lr_power: -0.7,
        ..Ftrl::new(0.1)
    });
    for optimizer in [adam(false, true), adam(true, false), ftrl, steep] {
        let wide = stepped(optimizer, sparse(&rows, &values, WIDTH));
        for at in 0..WIDTH {
            let narrow = stepped(optimizer, sparse(&rows, &column(&values, at), 1));
            assert_eq!(wide.each_ref().map(|table| column(table, at)), narrow);
        }
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let (sgd, adam, ftrl) = (Sgd::new(0.1), Adam::new(0.1), Ftrl::new(0.1));
    for (optimizer, culprit) in [
        (
            Optimizer::Sgd(Sgd {
                weight_decay: -0.1,
                ..sgd
            }),
            "weight_decay",
        ),
        (
            Optimizer::Sgd(Sgd {
                nesterov: true,
                dampening: 0.1,
                ..sgd
            }),
            "dampening",
        ),
        (Optimizer::Sgd(Sgd::new(1e60)), "lr"),
        (
            Optimizer::Momentum(Momentum::new(0.1, f64::NAN)),
            "momentum",
        ),
        (
            Optimizer::Adam(Adam {
                beta1_power: 1.0 - 1e-12,
                ..adam
            }),
            "beta1_power",
        ),
        (
            Optimizer::Adam(Adam {
                epsilon: 0.0,
                ..adam
            }),
            "epsilon",
        ),
        (Optimizer::Ftrl(Ftrl::new(0.0)), "lr"),
        (Optimizer::Ftrl(Ftrl { l1: -1.0, ..ftrl }), "l1"),
        (
            Optimizer::Ftrl(Ftrl {
                lr_power: 0.5,
                ..ftrl
            }),
            "lr_power",
        ),
    ] {
        let error = optimizer.check::<f32>().unwrap_err();
        assert!(
            matches!(error, Error::Setting { name, .. } if name == culprit),
            "{error}"
        );
    }
}

#[test]
fn a_wrong_length_changes_nothing() {
    let [mut weight, mut first] = [[1.0; 3]; 2];
    let sgd = Sgd {
        momentum: 0.9,
        ..Sgd::new(0.1)
    };
    let mut reducer = Reducer::default();
    let grad = reducer.reduce(sparse(&[0], &[1.0], 1), 0..3, OutOfRange::Refuse);
    let grad = grad.unwrap();
    let errors = [
        sgd.step(
            &mut weight,
            &mut first,
            FirstStep::Where(&mut [1.0]),
            &[1.0; 3],
        ),
        Momentum::new(0.1, 0.9).step(&mut weight, &mut first, &[1.0]),
        Adam::new(0.1).step(&mut weight, &mut first, &mut [0.0], grad),
        Ftrl::new(0.1).step(&mut weight, &mut first, &mut [0.0], grad),
    ];
    let expected = ["stat", "grad", "v", "linear"].map(|what| {
        Err(Error::Length {
            what,
            expected: 3,
            found: 1,
        })
    });
    assert_eq!(errors, expected);
    assert_eq!([weight, first], [[1.0; 3]; 2]);
}

#[test]
fn a_node_must_lend_its_state_and_have_well_formed_attributes() {
    let momentum = Optimizer::Momentum(Momentum::new(0.0, 0.0));
    let mut read_only = [(); 5].map(|()| Operand::Value(&[1.0]));
    let error = momentum
        .launch(
            &mut read_only,
            &Table::new(0..1, 1),
            &mut Reducer::default(),
        )
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "ApplyMomentum needs the inputs weight, accum, lr, grad, momentum"
    );
    let error = Optimizer::from_attrs(OptimizerKind::Ftrl, |_| None).unwrap_err();
    assert_eq!(
        error.to_string(),
        "Ftrl needs a number as its attribute `lr`"
    );
}
