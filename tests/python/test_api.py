"""The Python interface. What the passes decide is tested in Rust."""

import copy
import doctest
import errno
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradfuse
from gradfuse import Error, Graph, GraphBuilder, Link, Plan

FIXTURES = Path(__file__).parents[2] / "fixtures"
RESNET = FIXTURES / "graphs/resnet50.json.gz"
SLOW = "8Gbit/s,1ms"


def chain(layers=4, dtypes=("f32",)):
    builder = GraphBuilder("chain")
    flow, sums = builder.add("seed", "Input", "f32[8]"), []
    for layer in range(layers):
        kind = f"{dtypes[layer % len(dtypes)]}[250]"
        flow = builder.add(f"d{layer}", "matmul", kind, [flow], time_us=10)
        own = builder.add(f"dw{layer}", "matmul", kind, [flow], time_us=10)
        attrs = {"parameter": f"w{layer}"}
        sums.append(builder.add(f"g{layer}", "AllReduce", kind, [own], attrs=attrs))
    return builder.build(sums)


def names(plan):
    return [[member.name for member in bucket.members] for bucket in plan.buckets]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


def test_a_built_graph_is_the_one_that_its_file_describes():
    builder = GraphBuilder("all fields")
    x = builder.add("x", "Input", "f32[2, 3]")
    pair = builder.add("pair", "split", ["f32[3]", ("s8[]", [])], [x], view=True, effect="random")
    part = builder.add("part", "TupleGetItem", "f32[3]", (pair,), attrs={"index": 0})
    attrs = {"axes": (0, -1), "deep": {"on": True, "scale": 0.5, "none": None}, "big": 2**63}
    end = builder.add("end", "sum", [], [part], time_us=2, effect=True, after=[x], attrs=attrs)
    graph = builder.build([part], loss=end, about="text")

    pair_type = ["f32[3]", ["s8[]", []]]
    nodes = [
        dict(name="x", op="Input", type="f32[2,3]"),
        dict(name="pair", op="split", type=pair_type, inputs=["x"], view=True, effect="random"),
        dict(name="part", op="TupleGetItem", type="f32[3]", inputs=["pair"], attrs={"index": 0}),
        dict(name="end", op="sum", type=[], inputs=["part"], time_us=2, effect=True, after=["x"]),
    ]
    nodes[-1]["attrs"] = attrs
    header = dict(gradfuse=1, name="all fields", about="text", loss="end", outputs=["part"])
    assert graph == Graph.from_json("\ufeff" + json.dumps(header | {"nodes": nodes}))
    assert (graph.name, graph.about, graph.outputs, graph.loss) == ("all fields", "text", (2,), 3)
    assert graph["pair"].type == ("f32[3]", ("s8[]", ()))
    assert graph[-1] == ("end", "sum", (), (2,), 2.0, False, True, (0,), attrs | {"axes": [0, -1]})


def test_the_nodes_of_a_graph_build_it_again():
    graph = Graph.load(RESNET)
    builder = GraphBuilder(graph.name)
    for node in graph:
        builder.add(**node._asdict())
    assert builder.build(graph.outputs, loss=graph.loss, about=graph.about) == graph


def test_a_graph_finds_its_nodes():
    graph = chain(2)
    assert (len(graph), graph.index("d0"), graph.users("d0")) == (7, 1, (2, 4))
    assert "g1" in graph and "g2" not in graph
    assert "g1" in str(graph) and graph.to_dot().startswith("digraph")
    for key, error in (7, IndexError), (-8, IndexError), ("g2", KeyError), (1.5, TypeError):
        with pytest.raises(error):
            graph[key]


def endless():
    holds_itself = []
    holds_itself.append(holds_itself)
    return holds_itself


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"type": "float[2]"}, Error, "node `y`: unknown dtype `float`"),
        ({"type": 32}, TypeError, "node `y`: a type is text"),
        ({"type": endless()}, Error, "node `y`: .*nested more than"),
        ({"inputs": [1]}, Error, "node `y`: no node has the id 1"),
        ({"after": [-1]}, Error, "node `y`: no node has the id -1"),
        ({"inputs": ["x"]}, TypeError, "node `y`: .*integer"),
        ({"effect": "some"}, Error, "node `y`: `effect` must be"),
        ({"attrs": {"a": endless()}}, Error, "node `y`: attribute `a`: .*nested more than"),
        ({"attrs": {"a": float("nan")}}, Error, "node `y`: attribute `a`: NaN is not a finite"),
        ({"attrs": {"a": object()}}, TypeError, "node `y`: attribute `a`: .*not object"),
        ({"op": "TupleGetItem"}, Error, "node `y`: attribute `index` must be"),
        ({"op": "AllReduce", "type": "f32[3]"}, Error, "node `y`: its type f32.3. does not fit"),
        ({"time_us": -1}, Error, "node `y`: time_us is -1"),
        ({"name": "x"}, Error, "node `x`: the name is used twice"),
    ],
)
def test_a_faulty_node_is_named(fields, error, message):
    builder = GraphBuilder()
    x = builder.add("x", "Input", "f32[2]")
    with pytest.raises(error, match=message):
        builder.add(**{"name": "y", "op": "neg", "type": "f32[2]", "inputs": [x]} | fields)
        builder.build()


def test_fuse_gives_a_checked_graph_whose_step_is_the_predicted_one():
    step = Graph.load(RESNET)
    fused, plan = gradfuse.fuse(step, link="a100x16-efa")
    gradfuse.check(step, fused)
    before, after = (gradfuse.simulate(graph, link="a100x16-efa") for graph in (step, fused))
    assert plan.lower_bound_us <= plan.prediction.step_us < before.step_us
    assert plan.prediction[:3] == pytest.approx(after[:3])
    assert plan.prediction.peak_bytes == after.peak_bytes == max(after.live_bytes)
    assert plan.prediction.collectives == sum(node.op == "AllReduce" for node in fused)
    assert plan == gradfuse.plan(step, link="a100x16-efa")
    assert plan.apply(step) == fused
    assert plan.graph_fingerprint == step.fingerprint != fused.fingerprint


def test_a_plan_shows_its_layout_and_order():
    graph = chain(3, ["f32", "f32", "bf16"])
    plan = gradfuse.plan(graph, strategy="fewest", link=SLOW, alignment=64, memory_limit="1GiB")
    first, second = plan.buckets
    assert first[:-2] == (
        "AllReduce",
        (("g0", "w0", 3, 0, 0, 1000, ()), ("g1", "w1", 6, 0, 1024, 1000, ())),
        2000,
        1,
        2048,
    )
    assert (first.start_us, first.end_us) == pytest.approx((40, 1042))
    assert plan.order == (0, 1, 2, 4, 5, first, 7, 8, second)
    assert plan.prediction.memory_limit_bytes == 1 << 30
    assert plan.prediction.estimated_times is False
    assert plan.strategy == "fewest" and "g0 .. g1" in str(plan)


def test_a_plan_says_what_it_refused():
    plan = gradfuse.plan(chain(3), strategy="fewest", max_operands=2)
    assert names(plan) == [["g0", "g1"], ["g2"]]
    ((member, other, reason),) = plan.refusals
    assert member == "g2" and other in ("g0", "g1") and "operand count" in reason


def test_given_buckets_are_kept_or_refused():
    graph = chain()
    plan = gradfuse.plan(graph, buckets=[["g2", 3], ["g1"], ["g3"]])
    assert names(plan) == [["g2", "g0"], ["g1"], ["g3"]]
    for buckets, message in [
        ([["g0", "g1", "g2"]], "cannot send exactly these"),
        ([["g0", "g1", "g2"], ["g2"]], "not valid"),
        ([["d0"]], "`d0` is no collective"),
        ([[99]], "node number 99 is no collective"),
    ]:
        with pytest.raises(Error, match=message):
            gradfuse.plan(graph, buckets=buckets)


def test_a_setting_is_a_number_or_text_with_a_unit():
    numbers = dict(cap=2e3 + 0.5, launch_overhead=5, packing_bandwidth=1e9, link=Link.load(SLOW))
    texts = dict(cap="2kB", launch_overhead="5us", packing_bandwidth="1GB/s", link=SLOW)
    plans = [
        gradfuse.plan(chain(), strategy="size-cap", memory_limit="unlimited", count=None, **given)
        for given in (numbers, texts)
    ]
    assert plans[0] == plans[1]
    assert names(plans[0]) == [["g0", "g1"], ["g2", "g3"]]


def test_settings_take_numpy_numbers_and_paths():
    numpy = pytest.importorskip("numpy")
    path = FIXTURES / "links/example.json"
    plan = gradfuse.plan(
        chain(),
        strategy="split-indices",
        split_at=numpy.array([0]),
        contention=numpy.float32(0.5),
        keep_compute_order=numpy.True_,
        group_links={"world": path},
    )
    assert names(plan) == [["g0"], ["g1", "g2", "g3"]]
    assert Link(2, numpy.array([[8, 1.5], [64, 2.5]])).points == [(8, 1.5), (64, 2.5)]


def test_the_typed_options_are_those_that_the_library_reads():
    with pytest.raises(Error, match="unknown field `caps`") as error:
        gradfuse.plan(chain(), caps=1)
    typed = set(gradfuse.Options.__annotations__)
    listed = set(str(error.value).split("expected one of")[1].split("`")[1::2])
    assert "strategy" in listed and listed <= typed
    for name in typed:
        with pytest.raises(Error, match=f"^`{name}[^:]*: (?!unknown field)"):
            gradfuse.plan(chain(), **{name: [[]]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "`strategy`: unknown variant `best`, expected one of `auto`"),
        ({"strategy": "size-cap"}, "needs `cap`"),
        ({"cap": 1}, "`auto` takes no `cap`"),
        ({"memory_limit": "lots"}, "`memory_limit`: `lots` is not a size"),
        ({"memory_limit": -1}, "`memory_limit`: .*-1"),
        ({"contention": float("inf")}, "`contention`: inf is not a finite number"),
        ({"contention": 2}, "between 0 and 1"),
        ({"link": "ethernet"}, "ethernet: no such file"),
        ({"device": "abacus"}, "unknown device `abacus`"),
        ({"device": {"half_flops": 1}}, "`device`: missing field"),
    ],
)
def test_a_faulty_setting_is_named(options, message):
    with pytest.raises(Error, match=message):
        gradfuse.plan(chain(), **options)


def test_op_times_are_estimated_for_a_given_device():
    builder = GraphBuilder()
    builder.add("zeros", "fill", "u8[700]")
    device = {"half_flops": 1, "single_flops": 1, "bytes_per_second": 1e6, "kernel_us": 3}
    assert gradfuse.simulate(builder.build(), device=device).compute_us == pytest.approx(1003)
    with pytest.raises(Error, match="at least 1"):
        gradfuse.simulate(builder.build(), device=device | {"half_flops": 0})


def test_simulate_times_each_node():
    simulation = gradfuse.simulate(chain(1), link=SLOW)
    assert simulation.start_us == pytest.approx((0, 0, 10, 20))
    assert simulation.end_us == pytest.approx((0, 10, 20, 1021))
    with pytest.raises(Error, match="between 0 and 1"):
        gradfuse.simulate(chain(1), contention=-1)


def test_compare_lists_strategies_and_plain_settings():
    comparison = gradfuse.compare(chain(), link=SLOW)
    outcomes = {outcome.strategy: outcome for outcome in comparison.strategies}
    best = outcomes["auto"].prediction.step_us
    assert comparison.lower_bound_us <= best < outcomes["unfused"].prediction.step_us
    ddp = comparison.settings[0]
    assert ddp.framework == "PyTorch DDP" and ddp.setting in str(comparison)
    assert ddp.gives_up_us == pytest.approx(ddp.prediction.step_us - best)
    assert json.loads(comparison.to_json())["lower_bound_us"] == comparison.lower_bound_us
    with pytest.raises(Error, match="`compare` takes no strategy"):
        gradfuse.compare(chain(), strategy="ddp")


def test_a_report_is_saved_in_the_form_that_its_name_says(tmp_path):
    report = gradfuse.report(chain(), link=SLOW)
    assert report.plan == gradfuse.plan(chain(), link=SLOW)
    verdict = report.verdict()
    assert verdict.limit == "latency" and "latency" in verdict.sentence.lower()
    assert verdict.what_ifs["no-latency"] < report.plan.prediction.step_us
    for name, text in [
        ("page.HTML", report.to_html()),
        ("picture.svg", report._repr_svg_()),
        ("trace.json", report.to_trace()),
    ]:
        report.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8") == text
    assert json.loads(report.to_trace())["traceEvents"]
    with pytest.raises(Error, match=r"end the name in \.html"):
        report.save(tmp_path / "page.pdf")


def test_a_link_gives_times():
    link = Link(4, {3000: 40, 1e3: 20}.items(), name="lab", all_gather=[(1000, 7)])
    assert (link.name, link.ranks, link.points) == ("lab", 4, [(1000, 20), (3000, 40)])
    assert (link.all_gather, link.reduce_scatter) == ([(1000, 7)], None)
    kinds = ["AllReduce", "AllGather", "ReduceScatter"]
    assert [link.time_us(2000, kind) for kind in kinds] == pytest.approx([30, 14, 15])
    assert link.scaled(2).time_us(2000) == pytest.approx(60)
    assert all(Link.load(name).ranks for name in Link.presets())
    for points in [], [(8, -1)], [(8, 1, 2)], [8], [(0.5, 8)], [("8", 1)]:
        with pytest.raises(Error, match=r"^`points"):
            Link(2, points)
    with pytest.raises(Error, match="factor"):
        link.scaled(-1)


@pytest.mark.parametrize("value", [chain(), gradfuse.plan(chain()), Link.load(SLOW)], ids=repr)
def test_a_value_survives_files_and_pickles(value, tmp_path):
    kind = type(value)
    for name in "plain.json", "zipped.json.gz":
        value.save(tmp_path / name)
        assert kind.load(tmp_path / name) == value
    assert kind.from_json(value.to_json()) == value
    assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value != "text"
    with pytest.raises(OSError, match="absent") as error:
        value.save(tmp_path / "absent/file.json")
    assert isinstance(error.value, Error) and error.value.errno == errno.ENOENT


def test_each_kind_of_failure_has_its_class(tmp_path):
    (tmp_path / "cut.json").write_text('{"gradfuse": 1, "nodes": [')
    for call, kind, message in [
        (lambda: Graph.load(tmp_path / "cut.json"), Error, r"cut\.json: line 1"),
        (lambda: Plan.load(tmp_path / "none.json"), gradfuse.FileError, r"none\.json: No such"),
        (lambda: gradfuse.plan(chain(3)).apply(chain(4)), Error, "plan it again"),
        (lambda: gradfuse.check(chain(3), chain(4)), gradfuse.CheckError, "3"),
        (lambda: gradfuse.plan(chain(), memory_limit=8), gradfuse.MemoryLimitError, "of 8 bytes"),
    ]:
        with pytest.raises(Error, match=message) as error:
            call()
        sent = pickle.loads(pickle.dumps(error.value))
        assert (error.type, type(sent), str(sent)) == (kind, kind, str(error.value))
    assert sent.limit_bytes == 8
    gradfuse.plan(chain(), memory_limit=sent.least_peak_bytes)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
@pytest.mark.parametrize("call", ["plan", "fuse", "report", "simulate", "compare"])
def test_a_call_lets_other_threads_run(call, tmp_path):
    # The call reads its link from a pipe that only another Python thread can fill.
    program = f"""if True:
        import os, sys, threading, gradfuse
        os.mkfifo(pipe := sys.argv[1])
        def fill():
            with open(pipe, "w") as file:
                file.write(gradfuse.Link(2, [(8, 1)]).to_json())
        threading.Thread(target=fill).start()
        gradfuse.{call}(gradfuse.GraphBuilder().build(), link=pipe)
    """
    result = python("-c", program, tmp_path / "pipe")
    assert result.returncode == 0, result.stderr


def test_importing_needs_no_framework():
    result = python("-c", "import sys, gradfuse; print(*sys.modules)")
    loaded = set(result.stdout.split())
    assert "gradfuse" in loaded and not loaded & {"torch", "jax", "mindspore", "numpy"}


def test_the_module_is_the_command(tmp_path):
    done = python("-m", "gradfuse", "fuse", RESNET, "-l", SLOW, "-o", tmp_path / "fused.json")
    assert done.returncode == 0, done.stderr
    assert Graph.load(tmp_path / "fused.json") == gradfuse.fuse(Graph.load(RESNET), link=SLOW).graph
    failed = python("-m", "gradfuse", "fuse", "absent.json")
    assert failed.returncode == 1 and failed.stderr.startswith("error: absent.json")
    assert python("-m", "gradfuse", "--version").stdout == f"gradfuse {gradfuse.__version__}\n"


def test_the_manual_and_the_docstring_run(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)
    manual = (FIXTURES.parent / "docs/python.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert (tmp_path / "report.html").exists()
    assert doctest.testmod(gradfuse).failed == 0
