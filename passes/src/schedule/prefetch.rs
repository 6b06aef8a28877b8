//! Starting gathers early, as far as memory allows.

use crate::analysis::Transfers;
use crate::schedule::{Headroom, Spine, Window};

/// The windows of `spine`, with each release as early as `headroom` has room for, the most urgent
/// gather first. What is sent on straight from a gather moves with it.
pub(crate) fn prefetch(
    transfers: &Transfers,
    spine: &Spine,
    mut headroom: Option<Headroom>,
) -> Vec<Window> {
    let mut windows = spine.windows.clone();
    let mut previous = vec![0; transfers.by_key().len()];
    for &id in &spine.sent {
        let transfer = &transfers[id];
        let home = spine.slot[transfer.task];
        let earliest = windows[id].release.max(previous[transfer.key]).min(home);
        windows[id].release = match &mut headroom {
            Some(headroom) if earliest < home || transfer.is_fetch() => {
                let staging = transfers.tariff(id).staging_bytes(transfer.bytes, 2);
                let bytes =
                    (transfers.work.tasks.buffers.made_bytes(transfer.task) + staging) as i64;
                let release = headroom.free_since(earliest..home, bytes);
                headroom.hold(release..home, bytes);
                previous[transfer.key] = release;
                release
            }
            _ => home,
        };
    }
    windows
}
