//! Logs of nccl-tests, as people paste them.
//!
//! Launchers put a prefix on every line, NCCL's own messages fall between the rows and into them,
//! and the columns differ between releases. So lines are recognised by the words they hold rather
//! than by where those stand, and all other lines are passed over.

use super::record::{LinkRecord, Point};
use crate::formats::Error;
use crate::ir::CommKind;

/// The link that a log measured, by its out-of-place times.
pub(super) fn parse(text: &str) -> Result<LinkRecord, Error> {
    let tables = tables(text)?;
    let only = |kind: CommKind| {
        let mut found = tables.iter().filter(|table| table.kind() == Some(kind));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => Err(Error::at_line(
                second.rows[0].line,
                format_args!(
                    "a second {} table starts here, after the one at line {}; keep one of them",
                    kind.name(),
                    first.rows[0].line
                ),
            )),
            (first, _) => Ok(first),
        }
    };
    let Some(all_reduce) = only(CommKind::AllReduce)? else {
        return Err(Error::new(match tables.is_empty() {
            true => {
                "neither a link file (JSON) nor an nccl-tests log: it has no rows of sizes and times"
            }
            false => "the log has no all-reduce table; add the output of all_reduce_perf",
        }));
    };
    Ok(LinkRecord {
        ranks: Some(all_reduce.ranks().into()),
        points: all_reduce.points()?,
        all_gather: only(CommKind::AllGather)?.map(Table::points).transpose()?,
        reduce_scatter: only(CommKind::ReduceScatter)?
            .map(Table::points)
            .transpose()?,
        ..LinkRecord::default()
    })
}

/// One run of one test program.
#[derive(Default)]
struct Table {
    /// The log names a program, such as `alltoall_perf`, whose rows only look like those wanted.
    other_program: bool,
    listed_ranks: u32,
    has_root_column: bool,
    us_per_unit: Option<f64>,
    rows: Vec<Row>,
}

struct Row {
    line: usize,
    bytes: u64,
    /// Whether `count` is one rank's share of the buffer, as for an all-gather or a reduce-scatter.
    sharded: bool,
    reduces: bool,
    rooted: bool,
    time: f64,
    /// Both in GB/s, to two decimals.
    algbw: f64,
    busbw: f64,
}

/// The tables that have rows.
fn tables(text: &str) -> Result<Vec<Table>, Error> {
    let mut tables = Vec::new();
    let mut table = Table::default();
    // A row's first columns are printed before it is measured, so messages can split it in two.
    let mut unfinished: Option<Row> = None;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.to_ascii_lowercase();
        let words: Vec<&str> = line
            .split(|c: char| c.is_whitespace() || ":|>]#".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        if let Some((mut row, rest)) = Row::start(number, &words, table.has_root_column) {
            if let Some(earlier) = unfinished {
                return Err(Error::at_line(
                    earlier.line,
                    "the row lacks its time and bandwidths, such as `48.77 0.02 0.04`",
                ));
            }
            if row.finish(rest) {
                table.rows.push(row)
            } else {
                unfinished = Some(row)
            }
        } else if let Some(heading) = Heading::find(&words) {
            if !table.rows.is_empty() {
                tables.push(std::mem::take(&mut table));
            }
            unfinished = None;
            table.note(heading);
        } else if let Some(row) =
            unfinished.take_if(|row| (0..words.len()).any(|from| row.finish(&words[from..])))
        {
            table.rows.push(row);
        }
    }
    tables.extend((!table.rows.is_empty()).then_some(table));
    Ok(tables)
}

/// A line above a table's rows.
enum Heading {
    Program { wanted: bool },
    Rank(u32),
    Columns { has_root: bool },
    Units { us_per_unit: f64 },
}

impl Heading {
    fn find(words: &[&str]) -> Option<Self> {
        (0..words.len()).find_map(|from| match words[from..] {
            ["size" | "bytes", "count" | "n", "type", ..] => Some(Self::Columns {
                has_root: words.contains(&"root"),
            }),
            ["(us)", "(gb/s)", ..] => Some(Self::Units { us_per_unit: 1.0 }),
            ["(ms)", "(gb/s)", ..] => Some(Self::Units { us_per_unit: 1e3 }),
            ["rank", rank, "group" | "pid" | "on", ..] => rank.parse().ok().map(Self::Rank),
            ["starting", program, ..] => Self::program(program),
            [program, flag, ..] if flag.starts_with('-') => Self::program(program),
            _ => None,
        })
    }

    fn program(path: &str) -> Option<Self> {
        let (name, _) = path.rsplit('/').next()?.split_once("_perf")?;
        Some(Self::Program {
            wanted: matches!(name, "all_reduce" | "all_gather" | "reduce_scatter"),
        })
    }
}

impl Row {
    /// Finds `size count type [redop] [root]`, and returns the words that follow.
    fn start<'w>(
        line: usize,
        words: &'w [&'w str],
        has_root_column: bool,
    ) -> Option<(Self, &'w [&'w str])> {
        (0..words.len()).find_map(|from| {
            let [bytes, count, dtype, rest @ ..] = &words[from..] else {
                return None;
            };
            let (bytes, count, width) = (
                bytes.parse::<u64>().ok()?,
                count.parse::<u64>().ok()?,
                element_bytes(dtype)?,
            );
            // Programs that reduce nothing print `none`, a blank or no such column.
            let redop = rest
                .first()
                .filter(|word| word.starts_with(char::is_alphabetic));
            let rest = &rest[usize::from(redop.is_some())..];
            let root = rest
                .first()
                .filter(|word| has_root_column || word.starts_with("-1"));
            let row = Self {
                line,
                bytes,
                sharded: count.saturating_mul(width) < bytes,
                reduces: redop.is_some_and(|&redop| redop != "none"),
                rooted: root.is_some_and(|root| root.parse::<u32>().is_ok()),
                time: 0.0,
                algbw: 0.0,
                busbw: 0.0,
            };
            Some((row, &rest[usize::from(root.is_some())..]))
        })
    }

    /// Takes `time algbw busbw` from the start of `words`, if they are there.
    fn finish(&mut self, words: &[&str]) -> bool {
        let number = |word: &str| word.parse::<f64>().ok().filter(|number| number.is_finite());
        let decimal = |word: &str| number(word).filter(|_| word.contains('.'));
        let [time, algbw, busbw, ..] = words else {
            return false;
        };
        let (Some(time), Some(algbw), Some(busbw)) = (number(time), decimal(algbw), decimal(busbw))
        else {
            return false;
        };
        (self.time, self.algbw, self.busbw) = (time, algbw, busbw);
        true
    }
}

fn element_bytes(dtype: &str) -> Option<u64> {
    match dtype {
        "int8" | "uint8" | "char" | "f8e4m3" | "f8e5m2" | "fp8_e4m3" | "fp8_e5m2" => Some(1),
        "half" | "bfloat16" => Some(2),
        "int32" | "uint32" | "int" | "float" => Some(4),
        "int64" | "uint64" | "double" => Some(8),
        _ => None,
    }
}

impl Table {
    fn note(&mut self, heading: Heading) {
        match heading {
            Heading::Program { wanted } => self.other_program = !wanted,
            Heading::Rank(rank) => {
                self.listed_ranks = self.listed_ranks.max(rank.saturating_add(1))
            }
            Heading::Columns { has_root } => self.has_root_column = has_root,
            Heading::Units { us_per_unit } => self.us_per_unit = Some(us_per_unit),
        }
    }

    /// The row whose bandwidths have the most digits.
    fn fastest(&self) -> &Row {
        self.rows
            .iter()
            .max_by(|a, b| a.algbw.total_cmp(&b.algbw))
            .expect("tables have rows")
    }

    fn kind(&self) -> Option<CommKind> {
        match self.fastest() {
            row if row.rooted || self.other_program => None,
            Row {
                reduces: true,
                sharded: false,
                ..
            } => Some(CommKind::AllReduce),
            Row {
                reduces: true,
                sharded: true,
                ..
            } => Some(CommKind::ReduceScatter),
            Row {
                reduces: false,
                sharded: true,
                ..
            } => Some(CommKind::AllGather),
            _ => None,
        }
    }

    /// For an all-reduce, busbw is algbw times `2 (n - 1) / n`. That gives `n` where the list of
    /// ranks was left out or cut short.
    fn ranks(&self) -> u32 {
        let Row { algbw, busbw, .. } = *self.fastest();
        let listed = f64::from(self.listed_ranks);
        if (algbw * 2.0 * (listed - 1.0) / listed - busbw).abs() <= 0.02 + busbw * 1e-4 {
            return self.listed_ranks;
        }
        ((2.0 * algbw / (2.0 * algbw - busbw).max(0.01)).round() as u32).max(2)
    }

    fn points(&self) -> Result<Vec<Point>, Error> {
        let us_per_unit = self.us_per_unit.map_or_else(|| self.implied_unit(), Ok)?;
        let point = |row: &Row| match row.time > 0.0 {
            true => Ok((row.bytes.into(), row.time * us_per_unit)),
            false => Err(Error::at_line(
                row.line,
                format_args!("the time {} is not above zero", row.time),
            )),
        };
        self.rows
            .iter()
            .filter(|row| row.bytes > 0)
            .map(point)
            .collect()
    }

    /// The oldest releases print milliseconds and no units, but algbw is size over time.
    fn implied_unit(&self) -> Result<f64, Error> {
        let row = self.fastest();
        let implied = row.bytes as f64 / (row.algbw * 1e3) / row.time;
        [1.0, 1e3]
            .into_iter()
            .find(|unit| (0.3..3.0).contains(&(implied / unit)))
            .ok_or_else(|| {
                Error::at_line(
                    row.line,
                    "the unit of the times is unclear; keep the header line that says `(us)`",
                )
            })
    }
}
