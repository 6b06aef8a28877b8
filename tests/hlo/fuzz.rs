//! Seeded random modules, valid and damaged. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer hunt.

use gradfuse::hlo::{self, Module};
use gradfuse::partition::{Auto, Fewest, Unfused};
use gradfuse::{Options, Strategy as Rule};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use crate::{fixture, fuse_by, module, roomy};

const RULES: [&dyn Rule; 3] = [&Fewest, &Auto, &Unfused];

fn seeded() -> Config {
    let usual = Config::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random {
        RngSeed::Fixed(6)
    } else {
        usual.rng_seed
    };
    Config {
        rng_seed,
        failure_persistence: None,
        ..usual
    }
}

/// Each choice is an op, two operands, and perhaps a control predecessor.
fn program(choices: &[(u8, Index, Index, Option<Index>)]) -> String {
    let mut values = vec!["a".to_owned(), "b".to_owned()];
    let mut names = values.clone();
    let mut text = String::new();
    for (at, (op, one, other, earlier)) in choices.iter().enumerate() {
        let (one, other) = (one.get(&values), other.get(&values));
        let edge = earlier
            .map(|earlier| format!(", control-predecessors={{{}}}", earlier.get(&names)))
            .unwrap_or_default();
        let item =
            |name, index| format!("\n{name}{at} = f32[8] get-tuple-element(t{at}), index={index}");
        text += &match op {
            0..3 => {
                format!("v{at} = f32[8] all-reduce({one}), channel_id={at}, to_apply=add{edge}")
            }
            3 => format!(
                "v{at} = f32[8] all-reduce({one}), replica_groups={{{{0,1}}}}, to_apply=add{edge}"
            ),
            4 => format!(
                "t{at} = f32[32] all-gather({one}), dimensions={{0}}{edge}\nv{at} = f32[8] reduce-scatter(t{at}), dimensions={{0}}, to_apply=add"
            ),
            5 => format!(
                "t{at} = (f32[8], f32[8]) all-reduce({one}, {other}), channel_id={at}, to_apply=add{edge}{}{}",
                item("u", 0),
                item("v", 1)
            ),
            6 => format!(
                "t{at} = (f32[8], f32[8]) all-reduce({one}, {other}), channel_id={at}, to_apply=add{}{edge}",
                item("v", 1)
            ),
            7 => {
                format!("v{at} = f32[8] custom-call({one}), custom_call_has_side_effect=true{edge}")
            }
            12 => format!(
                "t{at} = (f32[8], f32[8]) all-reduce({one}, {other}), channel_id={at}, to_apply=add{edge}\nv{at} = f32[8] add(t{at}#1, t{at}#0)"
            ),
            8 => format!("v{at} = f32[8] scatter({one}, {other}){edge}"),
            9 => format!("v{at} = f32[8] bitcast({one}){edge}"),
            _ => format!("v{at} = f32[8] dot({one}, {other}){edge}"),
        };
        text.push('\n');
        let made = [("t", 4..=6), ("u", 5..=5), ("v", 0..=u8::MAX)]
            .into_iter()
            .filter(|(_, ops)| ops.contains(op));
        names.extend(made.clone().map(|(name, _)| format!("{name}{at}")));
        values.extend(
            made.filter(|(name, _)| *name != "t")
                .map(|(name, _)| format!("{name}{at}")),
        );
    }
    text
}

/// Drops a token, or puts another of the same text or a troublesome one in its place.
fn damaged(text: &str, edits: &[(Index, Index, u8)]) -> String {
    const TROUBLE: [&str; 15] = [
        "#0",
        "",
        "0",
        "99999999999999999999",
        "4294967296",
        "é",
        "\"",
        "\\",
        "/*",
        "//",
        "\n",
        "(",
        "}",
        "<=",
        "ROOT ",
    ];
    let is_word = |c: char| c.is_alphanumeric() || "_.-".contains(c);
    let mut tokens: Vec<_> = text
        .split_inclusive(|c| !is_word(c))
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.len() - 1)))
        .filter(|token| !token.trim().is_empty() || token.len() == 1)
        .collect();
    let original = tokens.clone();
    for (at, other, how) in edits {
        let like = |token: &&&str| {
            token.starts_with(char::is_numeric) == at.get(&original).starts_with(char::is_numeric)
                && token.starts_with(is_word)
        };
        *at.get_mut(&mut tokens) = match how {
            0 => *other.get(&TROUBLE),
            1 => *other.get(&original),
            _ => original
                .iter()
                .filter(like)
                .cycle()
                .nth(other.index(999))
                .unwrap_or(&""),
        };
    }
    tokens.concat()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_written_text_computes_the_same(
        choices in vec((0..13u8, any::<Index>(), any::<Index>(), proptest::option::weighted(0.2, any::<Index>())), 1..16),
        is_scheduled: bool,
        max_operands in proptest::option::of(1..4usize),
    ) {
        let header = if is_scheduled { ", is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) }" } else { "" };
        let mut text = module(header, "", &program(&choices));
        for rule in RULES {
            text = fuse_by(&text, rule, &Options { max_operands, ..roomy() }).text;
        }
    }

    #[test]
    fn damaged_text_is_refused_or_fused_rightly(edits in vec((any::<Index>(), any::<Index>(), 0..4u8), 1..3), rule in 0..RULES.len()) {
        for name in ["two-gradients.hlo", "loop.hlo", "variadic.hlo", "asynchronous.hlo"] {
            let text = damaged(&fixture(name), &edits);
            let unscheduled = text.replace("is_scheduled", "unscheduled");
            _ = Module::parse(&unscheduled).and_then(|module| module.fuse_asynchronous(RULES[rule], &roomy()));
            match hlo::from_log(&text).and_then(|text| Module::parse(&text)?.computations(&Default::default()).map(|_| text)) {
                Ok(text) => drop(fuse_by(&text, RULES[rule], &roomy())),
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error:?}"),
            }
        }
    }
}
