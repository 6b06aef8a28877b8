use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gradfuse::formats::{
    MAX_INPUT_BYTES, decode, graph_to_json, parse_graph, read_graph, read_text, write_file,
    write_graph,
};
use serde_json::{Value, json};

use crate::{RESNET, TINY, assert_mentions, gzip, utf16};

#[test]
fn a_real_graph_is_written_as_it_was_read() {
    let written = graph_to_json(&read_graph(RESNET).unwrap());
    let value = |text: &str| serde_json::from_str::<Value>(&text.replace(":0.0,", ":0,")).unwrap();
    assert!(value(&written) == value(&read_text(RESNET).unwrap()));
    assert_eq!(graph_to_json(&parse_graph(TINY).unwrap()), TINY);
}

#[test]
fn every_field_survives_known_or_not() {
    let file = json!({"nodes": [
        {"name": "a\"\n\u{e9}", "op": "x.y", "type": [[], ["s4[3]"]], "effect": "random", "source": {"line": 3}},
        {"name": "b", "op": "TupleGetItem", "inputs": ["a\"\n\u{e9}"], "type": ["s4[3]"], "attrs": {"note": null, "index": 1}},
        {"name": "c", "op": "send", "type": [], "effect": true, "after": ["b"], "time_us": 0.1, "attrs": {"to": [1, 2.5]}},
    ], "outputs": [], "made_by": "a tool", "gradfuse": 1});
    let written = graph_to_json(&parse_graph(&file.to_string()).unwrap());
    assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), file);
}

#[test]
fn editors_and_gzip_change_nothing() {
    let windows = TINY.replace('\n', "\r\n\r\n");
    let (front, back) = TINY.split_at(100);
    let saved = [
        format!("\u{feff}{windows}").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        gzip(&utf16(TINY, u16::to_be_bytes)),
        [gzip(front.as_bytes()), gzip(back.as_bytes())].concat(),
    ];
    for bytes in saved {
        assert_eq!(
            parse_graph(&decode(bytes).unwrap()).unwrap(),
            parse_graph(TINY).unwrap()
        );
    }
}

#[test]
fn each_fault_names_its_place_and_cause() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases: &[(&str, &str, &[&str])] = &[
        ("}}\n]}\n", "}", &["line 16", "cut off"]),
        (
            "\"op\":\"Input\",",
            "\"op\":\"Input\"",
            &["line 5", "not valid JSON"],
        ),
        ("\"gradfuse\":1", "\"gradfuse\":2", &["unknown version 2"]),
        ("\"gradfuse\":1,", "", &["not a graph file"]),
        (
            "\"nodes\":[",
            "\"nodes\":3,\"other\":[",
            &["line 1", "`nodes`"],
        ),
        (
            "f32[64,512]",
            "float[64,512]",
            &["node `x`", "unknown dtype `float`"],
        ),
        ("\"f32[64,512]\"", "64", &["node `x`", "expected a type"]),
        ("\"name\":\"x\",", "", &["nodes[3]", "missing field `name`"]),
        (
            "\"name\":\"x\"",
            "\"name\":\"\"",
            &["nodes[3]", "name is empty"],
        ),
        ("\"op\":\"Input\",", "", &["node `x`", "missing field `op`"]),
        (
            "\"name\":\"b2\"",
            "\"name\":\"w1\"",
            &["node `w1`", "used twice"],
        ),
        (
            "[\"x\",\"w1\"]",
            "[\"x\",\"w9\"]",
            &["node `h`", "`w9`", "no node has that name"],
        ),
        (
            "\"loss\":\"loss\"",
            "\"loss\":\"lost\"",
            &["`loss`", "`lost`"],
        ),
        (
            "\"w1.grad\"]",
            "\"\\u001b[2J\"]",
            &["`outputs`", "`\\u{1b}[2J`"],
        ),
        (
            "[\"x\",\"w1\"]",
            "[\"x\",\"loss\"]",
            &["cycle: `h` needs `loss` needs `y` needs `h`"],
        ),
        ("[\"x\",\"w1\"]", "[\"h\"]", &["cycle: `h` needs `h`"]),
        (
            "[\"x\",\"w1\"]",
            "[\"x\"],\"after\":[\"dw1\"]",
            &["node `h`", "cycle"],
        ),
        (
            "[\"h\",\"dy\"]",
            "[\"h\",\"dh\"]",
            &["node `dw2`", "stands before `dh`"],
        ),
        (
            "[\"db2\"],\"type\":\"f32[10]\"",
            "[\"db2\"],\"type\":\"f16[10]\"",
            &["node `b2.grad`", "f16[10]"],
        ),
        (
            "\"aten.expand\"",
            "\"TupleGetItem\",\"attrs\":{\"index\":7}",
            &["node `dy`", "index 7 is out of range"],
        ),
        (
            "\"aten.expand\"",
            "\"TupleGetItem\"",
            &["node `dy`", "`index`"],
        ),
        ("300.0", "NaN", &["line 6", "\"time_us\":NaN}"]),
        ("300.0", "-300.0", &["node `h`", "-300"]),
        ("300.0", "\"300\"", &["node `h`", "time_us"]),
        (
            "\"view\":true",
            "\"effect\":\"io\"",
            &["node `dy`", "effect", "random"],
        ),
        (
            "f32[512,512]",
            "f32[4294967296,4294967296]",
            &["node `w1`", "overflows"],
        ),
        (
            "f32[512,512]",
            "f32[1073741824,1073741824]",
            &["node `w1`", "overflow"],
        ),
        ("\"f32[512,512]\"", &deep, &["node `w1`", "nested"]),
        ("\"mean\"", &deep, &["node `w2.grad`", "nested"]),
        (
            "\"view\":true",
            &format!("\"unknown\":{deep}"),
            &["node `dy`", "nested"],
        ),
    ];
    for (old, new, expected) in cases {
        assert_mentions(
            parse_graph(&TINY.replacen(old, new, 1)).unwrap_err(),
            expected,
        );
    }
    assert_mentions(parse_graph(" \n").unwrap_err(), &["empty"]);
    assert_mentions(parse_graph("[1]").unwrap_err(), &["not a graph file"]);
}

#[test]
fn a_later_version_is_blamed_before_what_it_changed() {
    for node in [r#"{"id": 0}"#, r#"{"name": "a", "op": "b", "type": "new"}"#] {
        let text = format!(r#"{{"nodes": [{node}, {node}], "gradfuse": 2}}"#);
        assert_mentions(parse_graph(&text).unwrap_err(), &["unknown version 2"]);
    }
}

#[test]
fn a_long_cycle_gets_a_short_message() {
    let count = 30_000;
    let node = |at| {
        format!(
            r#"{{"name":"n{at}","op":"f","inputs":["n{}"],"type":[]}}"#,
            (at + 1) % count
        )
    };
    let text = format!(
        r#"{{"gradfuse":1,"nodes":[{}]}}"#,
        (0..count).map(node).collect::<Vec<_>>().join(",")
    );
    assert_mentions(
        parse_graph(&text).unwrap_err(),
        &["`n5`, through 29994 more, needs `n0`"],
    );
}

#[test]
fn bytes_that_are_no_text_are_refused() {
    let zipped = gzip(TINY.as_bytes());
    assert_mentions(
        decode(zipped[..zipped.len() / 2].to_vec()).unwrap_err(),
        &["cut off"],
    );
    assert_mentions(
        decode(b"{\n\"caf\xe9\"".to_vec()).unwrap_err(),
        &["line 2", "UTF-8"],
    );
    assert_mentions(
        decode(utf16(TINY, u16::to_le_bytes).split_off(2)).unwrap_err(),
        &["UTF-16"],
    );
}

#[test]
fn bombs_and_huge_files_are_refused() {
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&[b' '; 1 << 20]).unwrap();
    assert_mentions(
        decode(member.finish().unwrap().repeat(10_000)).unwrap_err(),
        &["gzip bomb"],
    );

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(MAX_INPUT_BYTES + 1).unwrap();
    assert_mentions(read_text(sparse.path()).unwrap_err(), &["limit of 1.0 GiB"]);
}

#[test]
fn a_gz_name_is_gzipped() {
    let folder = tempfile::tempdir().unwrap();
    let (path, graph) = (
        folder.path().join("tiny.json.gz"),
        parse_graph(TINY).unwrap(),
    );
    write_graph(&path, &graph).unwrap();
    assert_eq!(fs::read(&path).unwrap()[..2], [0x1f, 0x8b]);
    assert_eq!(read_graph(&path).unwrap(), graph);
}

#[cfg(unix)]
#[test]
fn writing_follows_a_symbolic_link() {
    let folder = tempfile::tempdir().unwrap();
    let (target, link) = (folder.path().join("target"), folder.path().join("link"));
    fs::write(&target, "old").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    write_file(&link, b"new").unwrap();
    assert_eq!(fs::read_to_string(&target).unwrap(), "new");
}
