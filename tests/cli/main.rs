//! The file formats and the command line.

mod fuse;
mod fuzz;
mod graph_files;
mod links;
mod other_commands;
mod report;

use std::io::Write;
use std::path::PathBuf;
use std::{fs, process};

use assert_cmd::Command;
use flate2::Compression;
use flate2::write::GzEncoder;

const TINY: &str = include_str!("../../fixtures/graphs/tiny.json");
/// A graph, a link and a plan for the two.
const VERSION_1: [&str; 3] = [
    include_str!("../../fixtures/version-1/graph.json"),
    include_str!("../../fixtures/version-1/link.json"),
    include_str!("../../fixtures/version-1/plan.json"),
];
const RESNET: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/graphs/resnet50.json.gz"
);

/// A folder to run the command in. It starts with `tiny.json`.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap()).with("tiny.json", TINY)
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        gradfuse::formats::read_text(self.path(name)).unwrap()
    }

    /// `gradfuse` with the words of `line`.
    fn command(&self, line: &str) -> process::Command {
        let mut command = process::Command::new(env!("CARGO_BIN_EXE_gradfuse"));
        command
            .current_dir(self.0.path())
            .args(line.split_whitespace());
        command
    }

    /// The stdout and stderr of a command that ends with `status`.
    #[track_caller]
    fn run(&self, line: &str, stdin: &str, status: i32) -> (String, String) {
        let ended = Command::from_std(self.command(line))
            .write_stdin(stdin)
            .assert()
            .code(status);
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        (
            text(&ended.get_output().stdout),
            text(&ended.get_output().stderr),
        )
    }

    #[track_caller]
    fn stdout(&self, line: &str) -> String {
        self.run(line, "", 0).0
    }

    #[track_caller]
    fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.stdout(line)).unwrap()
    }

    /// The message of a command that fails, and leaves the folder as it was.
    #[track_caller]
    fn failure(&self, line: &str) -> String {
        let files = || {
            let paths = fs::read_dir(self.0.path())
                .unwrap()
                .map(|entry| entry.unwrap().path());
            paths
                .map(|path| (fs::read(&path).unwrap(), path))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let before = files();
        let (_, message) = self.run(line, "", 1);
        assert!(files() == before, "`{line}` changed the folder");
        message
    }
}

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
