use gradfuse::cost::{Link, Preset};
use gradfuse::formats::{link_to_json, parse_link, read_link, read_text};
use gradfuse::ir::CommKind;

use crate::{assert_mentions, fixture};

pub const LOGS: [&str; 5] = [
    "root-column",
    "mpirun-prefix",
    "srun-prefix",
    "milliseconds",
    "several-tests",
];

pub fn log(name: &str) -> String {
    read_text(fixture(&format!("links/{name}.txt"))).unwrap()
}

#[track_caller]
fn assert_is_example(link: &Link) {
    let example = read_link(&fixture("links/example.json")).unwrap();
    let rounded = |link: &Link| {
        link.all_reduce
            .points()
            .iter()
            .map(|&(bytes, time)| (bytes, (time * 100.0).round()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (link.ranks, rounded(link)),
        (Some(4), rounded(&example)),
        "{}",
        link.name
    );
}

#[test]
fn every_layout_gives_the_same_link() {
    for name in LOGS {
        assert_is_example(&read_link(&fixture(&format!("links/{name}.txt"))).unwrap());
    }
}

#[test]
fn whole_numbers_may_be_floats() {
    let link = parse_link(r#"{"ranks": 4.0, "points": [[1e3, 5]]}"#, "link").unwrap();
    assert_eq!(
        (link.ranks, link.all_reduce.points()),
        (Some(4), &[(1000, 5.0)][..])
    );
}

#[test]
fn pasting_changes_nothing() {
    let edits: [fn(&str) -> String; 6] = [
        |line| format!("{line}\r\n\r\n"),
        |line| format!("{line}\r"),
        |line| format!("2026-03-01T10:15:00.25Z worker 3 | {line}\n"),
        |line| format!("> [0]{}\n", line.trim()),
        |line| line.split_whitespace().collect::<Vec<_>>().join("\t") + "\n",
        |line| line.to_uppercase() + "\n",
    ];
    for (name, edit) in itertools::iproduct!(LOGS, edits) {
        assert_is_example(
            &parse_link(&log(name).lines().map(edit).collect::<String>(), name).unwrap(),
        );
    }
}

#[test]
fn rows_alone_are_enough() {
    for name in ["root-column", "milliseconds"] {
        let text = log(name);
        let rows: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_is_example(&parse_link(&rows.join("\n"), name).unwrap());
    }
}

#[test]
fn each_kind_keeps_its_own_table() {
    let named = log("several-tests");
    let (start, end) = (
        named.find("starting: alltoall").unwrap(),
        named.find("concluded: alltoall").unwrap(),
    );
    let unnamed = format!("{}{}", &named[..start], &named[end..]).replace("_perf", "");
    for text in [named, unnamed] {
        let link = parse_link(&text, "log").unwrap();
        let kinds = [
            CommKind::AllReduce,
            CommKind::AllGather,
            CommKind::ReduceScatter,
        ];
        assert_eq!(
            kinds.map(|kind| link.curve(kind).time_us(1 << 20)),
            [124.86, 61.94, 82.91]
        );
    }
}

#[test]
fn a_row_that_is_cut_off_is_left_out() {
    let text = log("srun-prefix");
    let link = parse_link(&text[..text.find("6730.").unwrap() + 2], "log").unwrap();
    assert_eq!(link.all_reduce.measured_range(), 1024..=1 << 20);
}

#[test]
fn each_fault_names_its_place_and_cause() {
    let (one, several) = (log("srun-prefix"), log("several-tests"));
    let cases: &[(&str, &[&str])] = &[
        ("", &["no rows"]),
        (
            &one.repeat(2),
            &["line 10", "second AllReduce table", "line 3"],
        ),
        (
            &one.replace("26.55", "26,55"),
            &["line 5", "lacks its time"],
        ),
        (&one.replace("26.55", "-26.55"), &["line 5", "-26.55"]),
        (
            &several[..several.find("concluded").unwrap()],
            &["no all-reduce table"],
        ),
        (
            "8 2 float sum 20.00 0.00 0.00 0",
            &["line 1", "unit of the times"],
        ),
        (r#"{"ranks": 2, "points": []}"#, &["`points`", "empty"]),
        (r#"{"points": [[0, 5]]}"#, &["empty"]),
        (r#"{"ranks": 2.5, "points": [[8, 1]]}"#, &["`ranks`: 2.5"]),
        (r#"{"ranks": 2}"#, &["missing field `points`"]),
        ("{\"points\":\n[[8, 1], [16]]}", &["line 2", "points[1]"]),
        (r#"{"points": [[8, 1], [16, -1]]}"#, &["16 bytes", "-1"]),
        (
            r#"{"points": [[20.5, 1024]]}"#,
            &["points[0]", "[bytes, microseconds]"],
        ),
        (
            r#"{"points": [[8, 1]], "all_gather": []}"#,
            &["`all_gather`", "empty"],
        ),
        (
            r#"{"points": {}, "gradfuse_link": 2}"#,
            &["unknown version 2"],
        ),
        (r#"{"points": [[8, 1"#, &["cut off"]),
    ];
    for (text, expected) in cases {
        assert_mentions(parse_link(text, "link").unwrap_err(), expected);
    }
    assert_mentions(
        read_link("infiniband").unwrap_err(),
        &["infiniband: no such file", "a100x32-infiniband"],
    );
    assert_mentions(
        read_link("100Gbit/s,20").unwrap_err(),
        &["`20` is not a time"],
    );
    assert_mentions(
        read_link("100Gbit/s,20us,1ranks").unwrap_err(),
        &["`1ranks`"],
    );
}

#[test]
fn a_rate_is_a_latency_and_a_bandwidth() {
    let time = |source| {
        read_link(source)
            .unwrap()
            .all_reduce
            .time_us(125_000_000)
            .round()
    };
    for source in ["100Gbit/s,20us", "100 Gb/s 20 us", "12.5GB/s + 0.02ms"] {
        assert_eq!(time(source), 10_020.0, "{source}");
    }
    assert_eq!(time("100Gbps,20us,4ranks"), 15_020.0);
    assert_mentions(read_link("100Gbit/s").unwrap().name, &["assumed latency"]);
}

#[test]
fn presets_survive_a_link_file() {
    for preset in Preset::ALL {
        let link = read_link(&preset.name.to_uppercase()).unwrap();
        assert_eq!(parse_link(&link_to_json(&link), "other").unwrap(), link);
    }
}
