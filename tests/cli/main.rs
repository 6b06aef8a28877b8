//! The file formats and the command line.

mod fuzz;
mod graph_files;
mod links;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

const TINY: &str = include_str!("../../fixtures/graphs/tiny.json");
const RESNET: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/graphs/resnet50.json.gz"
);

fn fixture(path: &str) -> String {
    format!("{}/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
