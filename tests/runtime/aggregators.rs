//! The aggregators' state machine and arithmetic.

use gradfuse::runtime::{DenseMean, Error, FedAvg, PartialSum, Phase, SparseMean};
use gradfuse::server::OutOfRange;
use itertools::Itertools;

use crate::sparse;

#[test]
fn a_dense_round_refuses_what_would_spoil_its_mean() {
    let mut mean = DenseMean::new(2, 3).unwrap();
    for scale in [1.0, 2.0] {
        assert_eq!(mean.phase(), Phase::Initial);
        assert!(matches!(mean.add(0, &[9.0]), Err(Error::Length { .. })));
        assert_eq!(mean.add(0, &[scale, 0.0]), Ok(Phase::Aggregating));
        assert_eq!(mean.add(0, &[9.0, 9.0]), Err(Error::Repeated(0)));
        assert_eq!(
            mean.mean(),
            Err(Error::Incomplete {
                received: 1,
                done_count: 3
            })
        );
        assert_eq!(mean.add(7, &[2.0 * scale, 3.0]), Ok(Phase::Aggregating));
        assert_eq!(mean.add(1, &[3.0 * scale, 6.0]), Ok(Phase::Done));
        assert!(matches!(
            mean.add(2, &[9.0, 9.0]),
            Err(Error::Surplus { .. })
        ));
        assert_eq!(mean.mean().unwrap(), [2.0 * scale, 3.0]);
        mean.reset();
        assert_eq!(mean.mean().unwrap(), [2.0 * scale, 3.0]);
    }
}

#[test]
fn a_skipped_sender_counts_as_zeros_wherever_it_comes() {
    let mut mean = DenseMean::new(1, 3).unwrap();
    for skipped in 0..3 {
        for sender in 0..3 {
            if sender == skipped {
                mean.skip(sender)
            } else {
                mean.add(sender, &[3.0])
            }
            .unwrap();
        }
        assert_eq!(mean.mean().unwrap(), [2.0]);
        mean.reset();
    }
}

#[test]
fn an_abandoned_round_has_no_mean() {
    let mut mean = DenseMean::new(1, 2).unwrap();
    mean.add(0, &[1.0]).unwrap();
    mean.reset();
    assert!(mean.mean().is_err());
}

#[test]
fn impossible_sizes_are_errors() {
    assert!(matches!(
        DenseMean::<f32>::new(1, 0),
        Err(Error::Setting { .. })
    ));
    assert!(matches!(
        FedAvg::<f32>::new(usize::MAX, 1),
        Err(Error::TooLarge { .. })
    ));
}

#[test]
fn a_sparse_mean_divides_by_all_senders_in_any_order_of_arrival() {
    // 1 is lost beside 1e8, so the sum of row 11 shows the order.
    let pushes: [(&[i64], &[f32]); 4] = [
        (&[11], &[1e8]),
        (&[12, 11], &[6.0, -1e8]),
        (&[11], &[1.0]),
        (&[], &[]),
    ];
    let mut mean = SparseMean::new(10..13, 1, 4, OutOfRange::Refuse).unwrap();
    for order in (0..4).permutations(4) {
        assert!(matches!(
            mean.add(0, sparse(&[11, 2], &[9.0; 2], 1)),
            Err(Error::Rows(_))
        ));
        assert!(matches!(
            mean.add(0, sparse(&[11], &[9.0; 2], 2)),
            Err(Error::Length { .. })
        ));
        assert_eq!((mean.phase(), mean.index_count()), (Phase::Initial, 0));
        for sender in order {
            mean.add(sender, sparse(pushes[sender].0, pushes[sender].1, 1))
                .unwrap();
            assert!(mean.add(sender, sparse(&[10], &[9.0], 1)).is_err());
        }
        assert_eq!(mean.index_count(), 4);
        let mean_rows = mean.mean().unwrap();
        assert_eq!(
            (mean_rows.rows().collect_vec(), mean_rows.to_vec()),
            (vec![1, 2], vec![0.25, 1.5])
        );
        mean.reset();
    }
}

#[test]
fn fedavg_weighs_by_samples_and_leaves_the_weight_until_done() {
    let (mut average, mut weight) = (FedAvg::new(1, 2).unwrap(), [7.0]);
    for _ in 0..2 {
        average.add(5, &[0.0], 0).unwrap();
        assert_eq!(average.add(6, &[0.0], 0), Err(Error::NoSamples));
        assert_eq!(average.add(5, &[9.0], 1), Err(Error::Repeated(5)));
        assert!(average.write_average(&mut weight).is_err());
        assert_eq!(weight, [7.0]);
        assert_eq!(average.add(6, &[21.0], 3), Ok(Phase::Done));
        assert!(matches!(
            average.add(8, &[9.0], 1),
            Err(Error::Surplus { .. })
        ));
        average.write_average(&mut weight).unwrap();
        assert_eq!(weight, [7.0]);
        average.reset();
    }
}

#[test]
fn fedavg_counts_clients_across_servers() {
    let mut servers = [(); 3].map(|()| FedAvg::new(1, 3).unwrap());
    servers[0].add(0, &[2.0], 2).unwrap();
    servers[0].add(1, &[5.0], 1).unwrap();
    servers[1].add(2, &[9.0], 1).unwrap();
    let overlapping = PartialSum {
        clients: &[0, 2],
        weighted: &[9.0],
        samples: 2,
    };
    assert_eq!(servers[1].merge(overlapping), Err(Error::Repeated(2)));

    let sent = servers.clone();
    for (own, server) in servers.iter_mut().enumerate() {
        for other in (0..3).filter(|&other| other != own) {
            server.merge(sent[other].partial_sum()).unwrap();
        }
        let mut weight = [0.0];
        server.write_average(&mut weight).unwrap();
        assert_eq!(weight, [4.0]);
    }
}
