//! Tables for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use itertools::Itertools;

use crate::compare::{Comparison, Outcome};
use crate::cost::{Link, Preset};
use crate::formats::{Micros, Size, printable, shorten};
use crate::ir::CommKind;
use crate::mindspore::FusionIdMap;
use crate::{Bucket, Plan, Prediction};

/// A longer list shows only its two ends.
const MAX_ROWS: usize = 24;
const MAX_NAME_CHARS: usize = 36;

/// A plan's buckets and its simulated step.
#[cfg(feature = "python")]
pub fn plan_table(plan: &Plan) -> String {
    format!("{}\n{}", bucket_table(plan, false), step_table(plan, &[]))
}

/// Columns whose heading starts with `>` are set flush right.
fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(headings.map(|heading| heading.trim_start_matches('>')))
        .add_rows(rows);
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((2, 0));
        column.set_cell_alignment(if heading.starts_with('>') {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.trim_fmt() + "\n"
}

/// `row` of each item, or of the first and last few.
fn ends<T>(items: &[T], all: bool, row: impl Fn(usize, &T) -> Vec<String>) -> Vec<Vec<String>> {
    let rows = |range: std::ops::Range<usize>| range.map(|at| row(at, &items[at]));
    if all || items.len() <= MAX_ROWS {
        return rows(0..items.len()).collect();
    }
    let kept = MAX_ROWS / 3;
    rows(0..kept)
        .chain([vec!["...".into()]])
        .chain(rows(items.len() - kept..items.len()))
        .collect()
}

pub fn bucket_table(plan: &Plan, all: bool) -> String {
    let row = |at: usize, bucket: &Bucket| {
        let names = bucket.members.iter().map(|member| member.name.as_str());
        vec![
            at.to_string(),
            bucket.kind.name().into(),
            bucket.members.len().to_string(),
            Size(bucket.bytes).to_string(),
            Micros(bucket.span.start_us).to_string(),
            Micros(bucket.span.end_us).to_string(),
            first_to_last(names),
        ]
    };
    table(
        [
            ">bucket",
            "kind",
            ">members",
            ">size",
            ">start",
            ">end",
            "first .. last",
        ],
        ends(&plan.buckets, all, row),
    )
}

fn first_to_last<'a>(mut names: impl DoubleEndedIterator<Item = &'a str>) -> String {
    [names.next(), names.next_back()]
        .into_iter()
        .flatten()
        .map(|name| shorten(name, MAX_NAME_CHARS))
        .join(" .. ")
}

pub fn fusion_id_table(ids: &FusionIdMap, all: bool) -> String {
    let by_id = ids
        .iter()
        .map(|(name, &id)| (id, name.as_str()))
        .into_group_map()
        .into_iter()
        .sorted()
        .collect_vec();
    let row = |_, (id, names): &(u32, Vec<&str>)| {
        vec![
            id.to_string(),
            names.len().to_string(),
            first_to_last(names.iter().copied()),
        ]
    };
    table(
        [">fusion id", ">parameters", "first .. last"],
        ends(&by_id, all, row),
    )
}

/// A plan's step above those of its peers.
pub fn step_table(plan: &Plan, peers: &[Outcome]) -> String {
    let own = (plan.strategy.as_str(), Some(plan.prediction));
    steps(
        &plan.prediction,
        [own].into_iter().chain(peers.iter().map(named)),
        plan.lower_bound_us,
    ) + &failures(peers)
}

/// Every strategy's step, then each framework's best setting.
pub fn comparison_table(comparison: &Comparison) -> String {
    let outcomes = &comparison.strategies;
    let Some(auto) = outcomes.first().and_then(|auto| auto.prediction) else {
        return failures(outcomes);
    };
    let mut text =
        steps(&auto, outcomes.iter().map(named), comparison.lower_bound_us) + &failures(outcomes);
    let swept = outcomes
        .iter()
        .filter(|outcome| outcome.prediction.is_some() && outcome.strategy.contains(' '));
    text += "\nThe best of a few settings, where a strategy needs them:\n";
    text.extend(swept.map(|outcome| format!("  --strategy {}\n", outcome.strategy)));
    if !comparison.settings.is_empty() {
        text += "\nWith no gradfuse in the job, the best setting found:\n";
    }
    text.extend(comparison.settings.iter().map(|plain| {
        let loss = match plain.gives_up_us {
            ..=0.0 => "nothing".into(),
            loss_us => format!(
                "{} ({:.1}%)",
                Micros(loss_us),
                100.0 * loss_us / auto.step_us
            ),
        };
        let step = Micros(plain.prediction.step_us);
        format!(
            "  {}: a step of {step}, which gives up {loss} against auto\n    {}\n",
            plain.framework, plain.setting
        )
    }));
    text
}

fn named(outcome: &Outcome) -> (&str, Option<Prediction>) {
    (
        outcome.strategy.split(' ').next().unwrap_or_default(),
        outcome.prediction,
    )
}

fn failures(outcomes: &[Outcome]) -> String {
    let line = |outcome: &Outcome| {
        Some(format!(
            "  {} has no plan: {}\n",
            named(outcome).0,
            printable(outcome.failure.as_ref()?)
        ))
    };
    outcomes.iter().filter_map(line).collect()
}

fn steps<'a>(
    base: &Prediction,
    rows: impl Iterator<Item = (&'a str, Option<Prediction>)>,
    lower_bound_us: f64,
) -> String {
    let row = |name: &str, step_us: f64| {
        let ratio = if base.step_us > 0.0 {
            step_us / base.step_us
        } else {
            1.0
        };
        let exposed = Micros((step_us - base.compute_us).max(0.0));
        vec![
            printable(name),
            Micros(step_us).to_string(),
            format!("{ratio:.3}x"),
            exposed.to_string(),
        ]
    };
    let plans = rows.filter_map(|(name, prediction)| {
        let Prediction {
            step_us,
            collectives,
            peak_bytes,
            ..
        } = prediction?;
        Some(
            [
                row(name, step_us),
                vec![collectives.to_string(), Size(peak_bytes).to_string()],
            ]
            .concat(),
        )
    });
    let headings = [
        "simulated",
        ">step",
        ">ratio",
        ">exposed",
        ">collectives",
        ">peak memory",
    ];
    table(headings, plans.chain([row("lower bound", lower_bound_us)]))
}

pub fn link_name(link: &Link) -> String {
    printable(&link.name)
        + &link
            .ranks
            .map(|ranks| format!(", {ranks} ranks"))
            .unwrap_or_default()
}

/// The times that planning uses, from 1 KiB to 4 GiB.
pub fn link_table(link: &Link) -> String {
    let curves = [
        CommKind::AllReduce,
        CommKind::AllGather,
        CommKind::ReduceScatter,
    ]
    .map(|kind| link.curve(kind));
    let row = |bytes: u64| {
        let times = curves
            .iter()
            .map(|curve| Micros(curve.time_us(bytes)).to_string());
        let remark =
            (!link.all_reduce.measured_range().contains(&bytes)).then(|| "extrapolated".into());
        [Size(bytes).to_string()]
            .into_iter()
            .chain(times)
            .chain(remark)
            .collect()
    };
    let rows = (10..=32).step_by(2).map(|power| row(1 << power));
    format!(
        "{}\n{}",
        link_name(link),
        table(
            [">size", ">all-reduce", ">all-gather", ">reduce-scatter", ""],
            rows
        )
    )
}

pub fn preset_table() -> String {
    let row = |preset: &Preset| {
        let curve = preset.link().all_reduce;
        let least = *curve.measured_range().start();
        let [small, large] = [least, 32 << 20].map(|bytes| Micros(curve.time_us(bytes)));
        let small = format!("{small} at {:>8}", Size(least));
        vec![
            preset.name.into(),
            small,
            large.to_string(),
            preset.hardware.into(),
        ]
    };
    let table = table(
        ["preset", ">smallest measured", ">32 MiB", "measured on"],
        Preset::ALL.iter().map(row),
    );
    format!(
        "{table}\nThe times are an all-reduce's. {} is the default.\n",
        Link::default().name
    )
}
