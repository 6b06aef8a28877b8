//! Seeded mutations of valid files. A reader refuses one in plain text, or reads it as something
//! that survives being written and read again.

use std::fmt::Debug;

use gradfuse::formats::{self, Error};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::links::{LOGS, log};
use crate::{TINY, VERSION_1, gzip};

const SPLICES: &[&str] = &[
    "",
    "0",
    "9",
    "-",
    "-1",
    ".",
    "1e308",
    "1e-320",
    "18446744073709551616",
    "4294967295",
    "nan",
    "null",
    "true",
    "[",
    "]",
    "[]",
    "{",
    "}",
    "\"",
    ",",
    ":",
    " ",
    "\n",
    "\\u0000",
    "\\ud800",
    "\u{1b}",
    "\u{e9}",
    "h",
    "w1",
    "AllGather",
    "TupleGetItem",
    "\"view\":true,",
    "\"after\":[\"y\"],",
    "Rank 4294967295 on",
    "8 2 float sum",
];

/// `original` with a few stretches replaced by a splice or by another stretch of itself.
fn mutants(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (
        any::<Index>(),
        0..6usize,
        select(SPLICES),
        proptest::option::weighted(0.2, any::<Index>()),
    );
    proptest::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut bytes = original.clone();
        for (at, length, splice, copy_from) in edits {
            let at = at.index(bytes.len());
            let copied = copy_from.map(|from| {
                original
                    .iter()
                    .skip(from.index(original.len()))
                    .take(40)
                    .copied()
                    .collect()
            });
            bytes.splice(
                at..bytes.len().min(at + length),
                copied.unwrap_or_else(|| splice.as_bytes().to_vec()),
            );
        }
        bytes
    })
}

fn fuzz<T: Debug + PartialEq>(
    original: impl Into<Vec<u8>>,
    cases: u32,
    parse: fn(&str) -> Result<T, Error>,
    write: fn(&T) -> String,
) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&mutants(original.into()), |bytes| {
        match formats::decode(bytes).and_then(|text| parse(&text)) {
            Ok(value) => prop_assert_eq!(parse(&write(&value)).unwrap(), value),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn graph_files() {
    for text in [TINY, VERSION_1[0]] {
        fuzz(text, 1500, formats::parse_graph, formats::graph_to_json);
    }
    fuzz(
        gzip(TINY.as_bytes()),
        200,
        formats::parse_graph,
        formats::graph_to_json,
    );
}

#[test]
fn link_files_and_logs() {
    let file = formats::link_to_json(&formats::read_link("h100x8-nvlink").unwrap());
    for text in LOGS.map(log).into_iter().chain([file]) {
        fuzz(
            text,
            300,
            |text| formats::parse_link(text, "link"),
            formats::link_to_json,
        );
    }
}

#[test]
fn plan_files_also_apply_or_fail_cleanly() {
    let parse = |text: &str| {
        let plan = formats::parse_plan(text)?;
        plan.apply(&formats::parse_graph(VERSION_1[0])?).ok();
        Ok(plan)
    };
    fuzz(VERSION_1[2], 1500, parse, formats::plan_to_json);
}
