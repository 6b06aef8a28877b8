//! Names and counts, as messages and reports show them.

use crate::ir::Graph;

/// `text` with control characters escaped, so that a terminal shows it and obeys none of it.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    safe
}

/// [`printable`] `text`, with its middle left out if it has more than `chars` characters.
pub(crate) fn shorten(text: &str, chars: usize) -> String {
    let head = text.char_indices().nth(chars / 2);
    let tail = text.char_indices().nth_back((chars / 2).saturating_sub(1));
    match head.zip(tail) {
        Some(((end, _), (start, _))) if end + 3 < start => {
            printable(&format!("{}...{}", &text[..end], &text[start..]))
        }
        _ => printable(text),
    }
}

/// What headings call `graph`, which may have no name.
pub(crate) fn graph_name(graph: &Graph) -> String {
    match graph.name() {
        "" => "graph".into(),
        name => shorten(name, 60),
    }
}

/// `1 node` or `2 nodes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
