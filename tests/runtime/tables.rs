//! Optimizer tables, roles and initial values.

use gradfuse::runtime::{Init, OptimizerKind, Role, Slot, Table};
use gradfuse::server::Sharding;
use itertools::Itertools;

#[test]
fn ids_and_names_are_mindspores() {
    let names = [
        ("ApplyMomentum", "Momentum"),
        ("Adam", "Adam"),
        ("LazyAdam", "LazyAdam"),
        ("Ftrl", "FTRL"),
    ];
    for (id, (name, node_name)) in (0..).zip(names) {
        let kind: OptimizerKind = name.parse().unwrap();
        assert_eq!((kind.id(), kind.node_name()), (Some(id), node_name));
        assert_eq!(OptimizerKind::from_id(id), Some(kind));
    }
    assert_eq!(
        (OptimizerKind::from_id(4), OptimizerKind::Sgd.id()),
        (None, None)
    );
    assert!(
        "Adagrad"
            .parse::<OptimizerKind>()
            .unwrap_err()
            .to_string()
            .contains("LazyAdam")
    );
}

#[test]
fn reuse_tables_are_mindspores() {
    use Slot::*;
    let reused = |kind: OptimizerKind| kind.reused_inputs().collect_vec();
    assert_eq!(
        reused(OptimizerKind::Sgd),
        [
            (Weight, 0),
            (LearningRate, 2),
            (Accum, 3),
            (Momentum, 4),
            (Stat, 5)
        ]
    );
    assert_eq!(
        reused(OptimizerKind::Momentum),
        [(Weight, 0), (Accum, 1), (LearningRate, 2), (Momentum, 4)]
    );
}

#[test]
fn roles_read_back() {
    for role in Role::ALL {
        assert_eq!(role.to_string().to_lowercase().parse(), Ok(role));
    }
    assert_eq!("MS_SERVER".parse(), Ok(Role::Server));
    assert!("MS_CLIENT".parse::<Role>().is_err());
}

#[test]
fn initial_values_follow_the_seeds_and_not_the_sharding() {
    let values = |init: Init, rows| init.values(&Table::new(rows, 20)).unwrap();
    let whole = values(Init::weight(1, 2), 0..200);
    let shards = Sharding::new(200, 3).unwrap().shards();
    assert_eq!(
        shards.map(|rows| values(Init::weight(1, 2), rows)).concat(),
        whole
    );
    assert_ne!(whole[..20], whole[20..40]);
    for other in [Init::weight(2, 1), Init::weight(1, 3), Init::weight(0, 2)] {
        assert_ne!(values(other, 0..1), whole[..20]);
    }

    let mean = whole.iter().sum::<f32>() / 4000.0;
    let deviation = (whole.iter().map(|value| value * value).sum::<f32>() / 4000.0).sqrt();
    assert!(
        mean.abs() < 5e-4 && (deviation - 0.01).abs() < 5e-4,
        "{mean}, {deviation}"
    );
    assert_eq!(values(Init::Constant(0.5), 3..4), [0.5; 20]);
    assert_eq!(values(Init::default(), 3..4), [0.0; 20]);
}
