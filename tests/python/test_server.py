"""The parameter server's pieces on NumPy arrays, and the example that trains through them."""

import _thread
import json
import runpy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gradfuse

np = pytest.importorskip("numpy")
server = pytest.importorskip("gradfuse.server")

ROOT = Path(__file__).parents[2]
VECTORS = json.loads((ROOT / "fixtures/optimizers.json").read_text())


def f32(values):
    return np.array(values, np.float32)


def take_step(case, number, state, inputs, grad):
    attrs, weight = case["attrs"], state["weight"]
    if case["op"] == "SGD":
        sgd = server.SGD(inputs["lr"], momentum=inputs["momentum"], **attrs)
        # `stat` marks first steps element by element.
        for at in np.ndindex(weight.shape):
            one = [array[(*at, None)] for array in (weight, grad, state["accum"])]
            sgd.step(*one, first=bool(state["stat"][at] > 0))
    elif case["op"] == "ApplyMomentum":
        server.Momentum(inputs["lr"], inputs["momentum"]).step(weight, grad, state["accum"])
    else:
        sparse = weight, np.array(inputs["indices"]), grad
        if case["op"].endswith("Ftrl"):
            ftrl = server.FTRL(**attrs)
            ftrl.step(*sparse, state["accum"], state["linear"], drop_out_of_range=True)
        else:
            settings = {name: inputs[name] for name in ("lr", "beta1", "beta2", "epsilon")}
            adam = server.Adam(
                **settings, nesterov=attrs["use_nesterov"], lazy="Lazy" in case["op"]
            )
            adam.step(*sparse, state["m"], state["v"], step=number, drop_out_of_range=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_optimizers_reproduce_mindspore(case, dtype):
    def table(values):
        return np.array(values, dtype).reshape(-1, *case["shape"][1:])

    state = {name: table(values) for name, values in case["initial"].items()}
    for number, step in enumerate(case["steps"], 1):
        take_step(case, number, state, step["inputs"], table(step["inputs"]["grad"]))
        for name, expected in step["expected"].items():
            if name == "stat":
                state[name] = table(expected)
            np.testing.assert_allclose(state[name], table(expected), rtol=1e-4, atol=1e-6)


def test_sgd_updates_a_torch_tensor_as_torch_does():
    torch = pytest.importorskip("torch")
    settings = {"momentum": 0.9, "dampening": 0.25, "weight_decay": 0.01}
    ours, theirs = (torch.linspace(-1, 1, 35, dtype=torch.float64).view(5, 7) for _ in range(2))
    accum, reference = np.zeros((5, 7)), torch.optim.SGD([theirs], 0.1, **settings)
    for step in range(3):
        theirs.grad = theirs.cos()
        reference.step()
        server.SGD(0.1, **settings).step(ours.numpy(), ours.cos().numpy(), accum, first=step == 0)
    torch.testing.assert_close(ours, theirs, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("index_type", ["int64", "int32", "uint8"])
def test_reduction_equals_a_scatter_add(index_type):
    random = np.random.default_rng(0)
    indices = random.integers(200, size=(30, 10)).astype(index_type)
    values = random.standard_normal((30, 10, 2, 3), np.float32)
    dense = np.zeros((200, 2, 3), np.float32)
    np.add.at(dense, indices, values)
    room = np.empty_like(dense)
    for out in (None, room):
        rows, sums = server.reduce_sparse(indices, values, 200, out=out)
        np.testing.assert_array_equal(rows, np.unique(indices))
        np.testing.assert_array_equal(sums, dense[rows], strict=True)
    assert np.shares_memory(sums, room)
    assert server.reduce_sparse(indices[:0], values[:0], 200)[1].shape == (0, 2, 3)


def test_shards_step_as_their_table_does():
    indices, values = np.array([6, -1, 0, 6, 4]), np.arange(10, dtype=np.float32).reshape(5, 2)
    sharding, adam = server.Sharding(7, 3), server.Adam(0.1)
    assert sharding.shards() == [range(3), range(3, 5), range(5, 7)]
    assert [sharding.owner(row) for row in (-1, 2, 3, 7)] == [None, 0, 1, None]
    with pytest.raises(gradfuse.Error, match=r"index -1, at position 1, is outside rows 0\.\.7"):
        sharding.route(indices, values)

    def stepped(rows, gradient, **options):
        weight = server.normal_rows((len(rows), 2), first_row=rows.start, op_seed=3)
        m, v = np.zeros((2, *weight.shape), np.float32)
        adam.step(weight, *gradient, m, v, step=1, first_row=rows.start, **options)
        return weight

    parts = sharding.route(indices, values, drop_out_of_range=True)
    shards = np.concatenate(list(map(stepped, sharding.shards(), parts)))
    whole = stepped(range(7), (indices, values), drop_out_of_range=True)
    np.testing.assert_array_equal(shards, whole)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("accum", "message"),
    [
        (lambda w: None, "needs accum"),
        (lambda w: w.tolist(), "accum must be a NumPy array of float32, not list"),
        (lambda w: w.astype("f8"), "accum must be a NumPy array of float32, not float64"),
        (lambda w: w.astype(">f4"), "accum must be a NumPy array of float32, not >f4"),
        (lambda w: w.T.copy(), r"accum has shape \(3, 2\), expected \(2, 3\)"),
        (lambda w: np.asfortranarray(w), "accum must be C-contiguous"),
        (lambda w: np.frombuffer(bytearray(25), "f4", offset=1).reshape(2, 3), "aligned"),
        (lambda w: read_only(w.copy()), "accum is read-only"),
        (lambda w: w, "accum shares memory with weight"),
        (lambda w: np.from_dlpack(w), "accum shares memory with weight"),
    ],
)
def test_an_unfit_array_is_refused_and_nothing_changes(accum, message):
    weight = np.ones((2, 3), np.float32)
    with pytest.raises((TypeError, gradfuse.Error), match=message):
        server.SGD(0.1, momentum=0.9).step(weight, read_only(weight + 1), accum(weight))
    assert (weight == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: server.SGD(-1), "lr is -1, but must be finite and at least 0"),
        (lambda: server.Adam(0.1, beta1=1), "beta1 is 1"),
        (lambda: server.Adam(0.1).step(*[f32([1])] * 5, step=0), "counted from 1"),
        (lambda: server.reduce_sparse(f32([0]), f32([1]), 1), "indices must be .* int64"),
        (lambda: server.reduce_sparse(np.arange(2), f32([[1, 2]]), 2), r"expected \(2, 2\)"),
        (lambda: server.reduce_sparse(np.arange(2), f32([1, 2]), 2, out=f32([0])), "out has"),
        (lambda: server.DenseMean((2**40, 2**20), 1), "too large"),
        (lambda: server.SparseMean((2, 2), 1, first_row=2**63), "too large"),
        (lambda: server.Shard(1, timeout=-1), "timeout is -1"),
        (lambda: server.Shard(1).pull("w", 0), 'parameter "w": the shard does not hold it'),
    ],
)
def test_bad_arguments_say_what_is_wrong(call, message):
    with pytest.raises((TypeError, gradfuse.Error), match=message):
        call()


def test_aggregators_go_round():
    dense, sparse = server.DenseMean((2,), 2), server.SparseMean((3, 1), 2, first_row=10)
    average, out = server.FedAvg((1,), 2), f32([0])
    for scale in (1, 2):
        assert dense.phase == sparse.phase == average.phase == "initial"
        assert dense.add(0, f32([2, 4]) * scale) == "aggregating"
        sparse.add(0, np.array([12, 10]), f32([[2], [4]]) * scale)
        average.add(0, f32([6]) * scale, 3)
        with pytest.raises(gradfuse.Error, match="sender 0 has already contributed"):
            dense.add(0, f32([9, 9]))
        with pytest.raises(gradfuse.Error, match="only 1 of its 2"):
            sparse.mean()
        assert dense.add(1, None) == sparse.add(1, np.array([12]), f32([[0]])) == "done"
        assert average.add(1, f32([6]) * scale, 1) == "done"

        assert dense.mean().tolist() == [scale, 2 * scale]
        assert [part.tolist() for part in sparse.mean()] == [[10, 12], [[2 * scale], [scale]]]
        assert average.average(out=out) is out and out.tolist() == [3 * scale]
        for aggregator in (dense, sparse, average):
            aggregator.reset()


def test_threads_share_a_shard():
    shard = server.Shard(3, timeout=60)
    shard.add("w", f32([0, 0]), server.SGD(1))
    shard.add_federated("average", f32([0]))

    def work(worker):
        for _ in range(50):
            shard.push("w", worker, f32([worker, 2 * worker]))
            shard.push_weighted("average", worker, f32([2 * worker]), 2)
            pulled = shard.pull("w", worker).tolist(), shard.pull("average", worker).tolist()
        return pulled

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(work, range(3))) == [([-50, -100], [1])] * 3


def test_a_pushed_learning_rate_keeps_adams_count_of_steps():
    shard, indices = server.Shard(1), np.array([1])
    weight, m, v = np.zeros((3, 2, 2), np.float32)
    shard.add("table", weight, server.Adam(9.0))
    for step, lr in enumerate([0.5, 0.25, None], 1):
        values = f32([[step, -1]])
        shard.push_rows("table", 0, indices, values, lr=lr)
        server.Adam(lr or 0.25).step(weight, indices, values, m, v, step=step)
        np.testing.assert_allclose(shard.pull_rows("table", 0, indices), weight[1:], rtol=1e-6)


@pytest.mark.parametrize(
    ("timeout", "interrupt", "error", "message"),
    [
        (0.15, lambda shard: None, gradfuse.Error, r"workers \[1\] did not push within 150ms"),
        (60, lambda shard: shard.close(), gradfuse.Error, "the shard is closed"),
        (60, lambda shard: _thread.interrupt_main(), KeyboardInterrupt, None),
    ],
)
def test_a_waiting_pull_ends(timeout, interrupt, error, message):
    shard = server.Shard(2, timeout=timeout)
    shard.add("w", f32([0]), server.SGD(1))
    shard.push("w", 0, None)
    deadline = time.monotonic() + 59
    with pytest.raises(error, match=message):
        threading.Timer(0.02, interrupt, [shard]).start()
        shard.pull("w", 0)
    assert time.monotonic() < deadline


def test_the_example_of_the_docs_runs():
    page = (ROOT / "docs/parameter-server.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})


def run_example(function):
    outcome = runpy.run_path(str(ROOT / "examples/parameter_server.py"))[function]()
    return outcome and outcome._asdict()


def test_two_workers_and_two_servers_match_one_process(ranks):
    workers = ranks.run(run_example, "train_together", world=4)[:2]
    (alone,) = ranks.run(run_example, "train_alone", world=1)
    assert alone["losses"][-1] < alone["losses"][0] / 10
    for name, expected in alone.items():
        np.testing.assert_array_equal(workers[0][name], workers[1][name])
        np.testing.assert_allclose(workers[0][name], expected, atol=1e-4, err_msg=name)
