"""DataParallel's gradients are DistributedDataParallel's."""

import pytest

pytest.importorskip("torch")

from scenarios import SCENARIOS, matches_ddp


@pytest.mark.parametrize("world", [2, 3])
@pytest.mark.parametrize("name", SCENARIOS)
def test_gradients_match_ddp(ranks, name, world):
    ranks.run(matches_ddp, name, {}, world=world)
