//! Deals the rows of a table to servers.

use std::ops::Range;

use super::{OutOfRange, ShardError, SparseBuf, SparseGradient};

/// A table's rows cut into one contiguous range for each server. The ranges differ by at most one
/// row, the longer ones first; with more servers than rows the last are empty.
///
/// ```
/// use gradfuse_passes::server::Sharding;
///
/// let sharding = Sharding::new(10, 3)?;
/// assert_eq!(sharding.shards().collect::<Vec<_>>(), [0..4, 4..7, 7..10]);
/// assert_eq!(sharding.owner(6), Some(1));
/// # Ok::<(), gradfuse_passes::server::ShardError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharding {
    rows: usize,
    servers: usize,
}

impl Sharding {
    /// Deals `rows` rows to `servers` servers. Neither may be zero.
    pub fn new(rows: usize, servers: usize) -> Result<Self, ShardError> {
        if rows == 0 || servers == 0 {
            return Err(ShardError::Empty { rows, servers });
        }
        Ok(Self { rows, servers })
    }

    /// The rows of one server, in constant time.
    pub fn shard(self, server: usize) -> Result<Range<usize>, ShardError> {
        let Self { servers, .. } = self;
        (server < servers)
            .then(|| self.rows_of(server))
            .ok_or(ShardError::NoSuchServer { server, servers })
    }

    /// The rows of every server in turn, in constant time each.
    pub fn shards(self) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..self.servers).map(move |server| self.rows_of(server))
    }

    /// The server that holds `row`, if the table has such a row.
    pub fn owner(self, row: usize) -> Option<usize> {
        let (short, long_shards) = (self.rows / self.servers, self.rows % self.servers);
        (row < self.rows).then(|| {
            if row < self.first_row(long_shards) {
                row / (short + 1)
            } else {
                (row - long_shards) / short
            }
        })
    }

    /// Splits `gradient` into one part for each server. Rows keep their order and their indices in
    /// the whole table, so a server can tell a row that was sent to it by mistake.
    ///
    /// `parts` is overwritten, and its memory reused; after an error it is as it was.
    pub fn route<T: Copy>(
        self,
        gradient: SparseGradient<T>,
        out_of_range: OutOfRange,
        parts: &mut Vec<SparseBuf<T>>,
    ) -> Result<(), ShardError> {
        out_of_range.check(gradient.indices(), &(0..self.rows))?;
        parts.retain(|part| part.view().width() == gradient.width());
        parts.resize(self.servers, SparseBuf::like(&gradient));
        parts.iter_mut().for_each(SparseBuf::clear);
        for (position, &index) in gradient.indices().iter().enumerate() {
            if let Some(server) = usize::try_from(index).ok().and_then(|row| self.owner(row)) {
                parts[server].push(index, gradient.row(position));
            }
        }
        Ok(())
    }

    fn rows_of(self, server: usize) -> Range<usize> {
        self.first_row(server)..self.first_row(server + 1)
    }

    fn first_row(self, server: usize) -> usize {
        server * (self.rows / self.servers) + server.min(self.rows % self.servers)
    }
}
