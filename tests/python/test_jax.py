"""`gradfuse.jax` inside real XLA, on four CPU devices."""

import functools
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

jax = pytest.importorskip("jax")
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

import numpy as np  # noqa: E402
from jax._src.lib import hlo  # noqa: E402
from jax.experimental.compilation_cache import compilation_cache  # noqa: E402
from jax.sharding import Mesh, NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

import gradfuse  # noqa: E402
import gradfuse.jax  # noqa: E402
from jax_models import Training  # noqa: E402

FIXTURES = Path(__file__).parents[2] / "fixtures/hlo"
# So quick to start that `auto` cuts even this model's gradients into several buckets.
EAGER_LINK = {"strategy": "auto", "link": "8Gbit/s,0.5us", "device": "cpu"}


def collectives(text):
    return re.findall(r"%(\S+) = .* (?:all-reduce|all-gather|reduce-scatter)\(", text)


@functools.cache
def stock(way):
    training = Training(way)
    return training, *training.run(), training.compiled_text()


def three_sums():
    """A new function each time, so that no cache of the process knows it, and its arguments."""
    rows = NamedSharding(Mesh(np.array(jax.devices()), "data"), P("data"))
    arrays = [jax.device_put(np.ones((4, width), np.float32), rows) for width in (2, 3, 5)]
    return jax.jit(lambda arrays: [array.sum(0) for array in arrays]), arrays


def count_in(function, arrays):
    return len(collectives(function.lower(arrays).compile().as_text()))


@pytest.mark.parametrize(
    ("way", "options"),
    [
        ("data-parallel", {}),
        ("data-parallel", EAGER_LINK),
        ("scanned", {}),
        ("fully-sharded", {}),
        ("fully-sharded", EAGER_LINK),
        ("two-axes", {}),
    ],
)
def test_training_equals_stock_jax(way, options):
    training, expected, expected_losses, stock_text = stock(way)
    with gradfuse.jax.enable(**options) as fusion:
        state, losses = training.run()
        text = training.compiled_text()

    assert losses == expected_losses
    assert losses[-1] < losses[0]
    for ours, theirs in zip(*map(jax.tree.leaves, (state, expected)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert ours.sharding == theirs.sharding

    plans = [each.plan for each in fusion.compiled[-1].computations]
    assert any(len(bucket.members) > 1 for plan in plans for bucket in plan.buckets)
    assert len(collectives(text)) == sum(len(plan.buckets) for plan in plans)
    assert all(plan.prediction.estimated_times for plan in plans)
    if not options:
        assert {plan.strategy for plan in plans} == {"fewest"}
        assert len(collectives(text)) <= len(collectives(stock_text))


def test_xla_schedules_the_buckets_in_the_planned_order():
    training = stock("fully-sharded")[0]
    with gradfuse.jax.enable(**EAGER_LINK, max_operands=2) as fusion:
        scheduled = collectives(training.compiled_text())
    buckets = fusion.compiled[-1].computations[0].plan.buckets
    names = [
        f"bucket.{at}" if len(bucket.members) > 1 else bucket.members[0].name
        for at, bucket in enumerate(buckets)
    ]
    assert len(names) > 6
    assert scheduled == names


def test_donated_buffers_are_reused():
    training = stock("data-parallel")[0]
    state, tokens = training.start()
    with gradfuse.jax.enable():
        # The first state may be NumPy's memory, which XLA copies rather than overwrites.
        state, _ = training.step(state, tokens)
        old = state[0]["words"]
        address = old.addressable_data(0).unsafe_buffer_pointer()
        state, _ = training.step(state, tokens)
    assert old.is_deleted()
    assert state[0]["words"].addressable_data(0).unsafe_buffer_pointer() == address


def test_callbacks_still_run():
    heard = []

    def noisy(arrays):
        sums = [array.sum(0) for array in arrays]
        jax.debug.callback(lambda total: heard.append(float(total)), sum(map(jax.numpy.sum, sums)))
        return sums

    with gradfuse.jax.enable() as fusion:
        jax.block_until_ready(jax.jit(noisy)(three_sums()[1]))
    jax.effects_barrier()
    assert heard == [40.0]
    assert len(fusion.compiled[-1].computations[0].plan.buckets[0].members) == 3


def test_the_jit_cache_keeps_settings_apart():
    function, arrays = three_sums()
    function(arrays)
    with gradfuse.jax.enable(strategy="unfused") as unfused:
        function(arrays)
        with gradfuse.jax.enable(max_operands=2) as pairs:
            function(arrays)
            assert count_in(function, arrays) == 2
        assert count_in(function, arrays) == 3
    with gradfuse.jax.enable(strategy="unfused") as again:
        function(arrays)
    assert count_in(function, arrays) == 1
    assert [len(fusion.compiled) for fusion in (unfused, pairs, again)] == [1, 1, 0]


def test_one_call_turns_it_on_until_it_is_turned_off():
    function, arrays = three_sums()
    lowered = function.lower(arrays)
    gradfuse.jax.enable(strategy="unfused")
    try:
        assert len(collectives(lowered.compile().as_text())) == 3
    finally:
        gradfuse.jax.disable()
    assert count_in(*three_sums()) == 1


@pytest.fixture
def persistent_cache(tmp_path):
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: getattr(jax.config, name) for name in settings}
    for values in (settings, before):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()
        if values is settings:
            yield


def test_the_persistent_cache_keeps_settings_apart(persistent_cache, tmp_path):
    link = tmp_path / "link.json"
    assert count_in(*three_sums()) == 1
    for time_us, compiles in [(5, 1), (5, 0), (6, 1)]:
        link.write_text(f'{{"ranks": 4, "points": [[8, {time_us}], [1024, 9]]}}')
        with gradfuse.jax.enable(strategy="unfused", link=link) as fusion:
            assert count_in(*three_sums()) == 3
        assert len(fusion.compiled) == compiles
    assert count_in(*three_sums()) == 1


def test_passes_that_the_user_disabled_stay_disabled():
    arrays = three_sums()[1]
    function = jax.jit(lambda arrays: [array.sum(0)[::-1][::-1] for array in arrays])
    with gradfuse.jax.enable(strategy="unfused"):
        usual = function.lower(arrays).compile().as_text()
        raw = function.lower(arrays).compile({"xla_disable_hlo_passes": "algsimp"}).as_text()
    assert "reverse(" in raw
    assert "reverse(" not in usual
    assert len(collectives(raw)) == 3


def test_mistakes_are_refused_clearly(monkeypatch):
    with pytest.raises(gradfuse.Error, match="strategy"):
        gradfuse.jax.enable(strategy="quickest")
    with gradfuse.jax.enable(memory_limit=8), pytest.raises(Exception, match="memory limit of 8"):
        count_in(*three_sums())
    for version in ("0.10.2", "0.13.0.dev1"):
        monkeypatch.setattr(jax, "__version__", version)
        with pytest.raises(gradfuse.Error, match=f"does not support jax {version}"):
            gradfuse.jax.enable()
    assert count_in(*three_sums()) == 1


def test_every_process_derives_the_same_plan():
    script = f"""
import gradfuse.jax, jax, jax_models
fusion = gradfuse.jax.enable(**{EAGER_LINK})
jax.config.update("jax_num_cpu_devices", 4)  # an error once a backend has started
jax_models.Training("fully-sharded", layers=1).compiled_text()
print(fusion.compiled[-1].computations[0].plan.fingerprint)
"""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    other = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert other.returncode == 0, other.stderr.decode()
    with gradfuse.jax.enable(**EAGER_LINK) as fusion:
        Training("fully-sharded", layers=1).compiled_text()
    assert other.stdout.decode().strip() == fusion.compiled[-1].computations[0].plan.fingerprint


def verify(text):
    """Raises unless XLA's parser and verifier accept the module, which is swapped in for a stub."""
    from jax.extend import xla

    proto = hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    shape = hlo.XlaComputation(proto).program_shape()

    def arrays(shapes):
        return [np.zeros(each.dimensions(), each.numpy_dtype()) for each in shapes]

    def stop(_):
        raise RuntimeError("the module passed")

    mesh = Mesh(np.array(jax.devices()), "data")
    stub = jax.jit(
        lambda *_: tuple(arrays(shape.result_shape().tuple_shapes())),
        in_shardings=NamedSharding(mesh, P()),
        keep_unused=True,
    )
    stages = xla.PipelineStage.PRE_SCHEDULER, xla.PipelineStage.POST_SCHEDULER
    for hook, stage in zip((lambda _: proto, stop), stages, strict=True):
        xla.register_hlo_module_transformation(hook, name="verify", stage=stage)
    try:
        with pytest.raises(Exception, match="the module passed"):
            stub.lower(*arrays(shape.parameter_shapes())).compile()
    finally:
        for stage in stages:
            xla.clear_hlo_module_transformation("verify", stage)


@pytest.mark.parametrize(
    ("path", "strategy"),
    list(itertools.product(sorted(FIXTURES.glob("*.hlo")), ["fewest", "unfused"])),
    ids=lambda value: getattr(value, "stem", value),
)
def test_xla_accepts_the_fused_fixtures(path, strategy):
    verify(gradfuse.fuse_hlo(path.read_text(), strategy=strategy).text)


def test_asynchronous_pairs_fuse_before_scheduling():
    text = (FIXTURES / "asynchronous.hlo").read_text().replace(" is_scheduled=true,", "")
    fused = gradfuse._native.HloPass(strategy="fewest", memory_limit="unlimited").run(text).text
    assert fused.count("-start(") == fused.count("-done(") == 3
    verify(fused)
    with pytest.raises(AssertionError):
        verify(fused.replace("dimensions={0}", "dimensions={1}"))
