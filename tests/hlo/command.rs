//! HLO through the `gradfuse` command.
#![cfg(feature = "cli")]

use assert_cmd::Command;

use crate::{fixture, fuse};

/// The stdout and stderr of a command that ends with `status`.
#[track_caller]
fn run(line: &str, stdin: &str, status: i32) -> (String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gradfuse"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/hlo"));
    let ended = command
        .args(line.split_whitespace())
        .write_stdin(stdin)
        .assert()
        .code(status);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (
        text(&ended.get_output().stdout),
        text(&ended.get_output().stderr),
    )
}

#[test]
fn fuse_writes_hlo_that_check_accepts() {
    let (fused, summary) = run("fuse transformer.hlo.gz --device a100 -o -", "", 0);
    assert!(
        summary.contains("estimated from shapes, for the device a100"),
        "{summary}"
    );
    assert!(fused.contains("%bucket.0 = "));
    run("check transformer.hlo.gz -", &fused, 0);
    let (_, fault) = run(
        "check transformer.hlo.gz -",
        &fused.replacen("index=1", "index=0", 1),
        1,
    );
    assert!(fault.starts_with("error"), "{fault}");
}

#[test]
fn a_log_saved_on_windows_reads_as_the_module() {
    let text = fixture("two-gradients.hlo");
    let log: String = text
        .lines()
        .map(|line| format!("[rank0]: {line}\r\n"))
        .collect();
    let (fused, _) = run(
        "fuse - --strategy fewest -o -",
        &format!("\u{feff}{log}"),
        0,
    );
    assert_eq!(fused, fuse(&text).text.replace('\n', "\r\n"));
}

#[test]
fn notes_and_errors_reach_the_user() {
    assert!(
        run("fuse asynchronous.hlo", "", 0)
            .0
            .contains("note: `a.gather` and 5 more: asynchronous")
    );
    let (_, error) = run(
        "fuse -",
        &fixture("loop.hlo").replace("tanh(b)", "tanh(b"),
        1,
    );
    assert!(
        error.contains("stdin: line 15, column 3: expected `,` or `)`"),
        "{error}"
    );
}

#[test]
fn compare_and_print_show_each_computation() {
    for command in ["compare", "print"] {
        let (text, _) = run(&format!("{command} loop.hlo"), "", 0);
        assert!(
            text.contains("microbatch") && text.contains("step"),
            "{text}"
        );
    }
}
