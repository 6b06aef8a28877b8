"""Plans handed to MindSpore, on two real CPU ranks and their scheduler."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

# Only the ranks import it, which takes seconds.
pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("mindspore") is None, reason="mindspore is not installed"
)

ROLES = {"scheduler": "MS_SCHED", "0": "MS_WORKER", "1": "MS_WORKER"}
TIMEOUT = 300


def start(name, port, folder):
    cluster = {
        "MS_ROLE": ROLES[name],
        "MS_NODE_ID": name,
        "MS_WORKER_NUM": "2",
        "MS_WORKER_IP": "127.0.0.1",
        "MS_SCHED_HOST": "127.0.0.1",
        "MS_SCHED_PORT": str(port),
        "MS_DEV_SAVE_GRAPHS": "2",
        "MS_DEV_SAVE_GRAPHS_PATH": str(folder / f"ir-{name}"),
    }
    script = Path(__file__).with_name("mindspore_rank.py")
    with open(folder / f"{name}.log", "w") as log:
        command = [sys.executable, script, folder]
        return subprocess.Popen(command, env=os.environ | cluster, stdout=log, stderr=log)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What each rank saw."""
    folder = tmp_path_factory.mktemp("mindspore")
    files = [folder / f"{rank}.json" for rank in "01"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as running:
        processes = {name: running.enter_context(start(name, port, folder)) for name in ROLES}
        for process in processes.values():
            running.callback(process.kill)
        deadline = time.monotonic() + TIMEOUT
        # Not the ranks' exit codes: now and then MindSpore crashes while it shuts down.
        while not all(map(Path.exists, files)):
            is_broken = any(process.poll() for process in processes.values())
            if is_broken or time.monotonic() > deadline:
                break
            time.sleep(0.1)
    logs = "\n".join((folder / f"{name}.log").read_text()[-3000:] for name in ROLES)
    assert all(map(Path.exists, files)), logs
    return [json.loads(file.read_text()) for file in files]


def test_capture_sees_the_gradients_in_backward_order(results):
    for rank in results:
        assert rank["ready"] == [f"{layer}.weight" for layer in (4, 3, 2, 1, 0)]
        assert rank["statistics kept"]


@pytest.mark.parametrize(
    ("plan", "buckets"),
    [
        ("unplanned", [[0], [1], [2], [3], [4]]),
        ("scattered", [[0, 2], [1, 4], [3]]),
        ("auto", [[0, 1, 2, 3, 4]]),
    ],
)
def test_mindspore_builds_the_buckets_and_trains_to_the_same_weights(results, plan, buckets):
    for rank in results:
        assert rank[plan]["buckets"] == buckets
        assert rank[plan]["weights"] == results[0]["unplanned"]["weights"]
        assert rank[plan]["weights"] != rank["untrained"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("ranks", "rank 1 has other buckets than rank 0"),
        ("frozen", "the plan sends `0.weight`, which the network does not train"),
        ("larger", "the network trains `extra`, which the plan does not send"),
        ("late", "apply the plan before you build it"),
        ("indices", "all_reduce_fusion_config is set"),
    ],
)
def test_a_plan_that_cannot_hold_is_refused_on_every_rank(results, case, message):
    for rank in results:
        assert message in rank["refusals"][case]
