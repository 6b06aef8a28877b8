"""How good the plans are: simulated steps of real graphs on measured links, beside the peers'.

Each figure is a geometric mean, over all pairs of a graph and a link, of the other plan's time
divided by that of `auto`. Exposed time below 1% of the compute counts as 1%.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import gradfuse
from sharding import Step, overlap_as_fsdp, read_step, shard, without_resharding

GRAPHS = Path(__file__).resolve().parent.parent / "fixtures" / "graphs"
LINKS = [
    "a100x8-nvlink",
    "h100x16-efa",
    "a100x32-infiniband",
    "rtx5090x8-pcie",
    "a100x16-efa",
    "dgx16-roce",
    "a100x8-tcp",
]
FSDP_DEFAULT = (64 << 20, 1)
FSDP_CAPS = [1 << power for power in range(17, 30)]
FSDP_DEPTHS = [1, 2, 4, 8, 32, 128]

#: The case, the other plan, its step, the step of `auto`, and the compute time.
Row = tuple[str, str, float, float, float]


def graph_of(step: Step) -> gradfuse.Graph:
    return gradfuse.Graph.from_json(json.dumps(step))


def data_parallel(step: Step, links: list[gradfuse.Link]) -> Iterator[Row]:
    graph = graph_of(step)
    for link in links:
        peers = {
            name: gradfuse.plan(graph, link=link, strategy=name).prediction.step_us
            for name in ("ddp", "xla", "best-cap")
        }
        for case, keep in (("data-parallel", False), ("compute order kept", True)):
            ours = gradfuse.fuse(graph, link=link, keep_compute_order=keep).plan
            yield from rows(case, peers, ours)


def wrong_costs(step: Step, links: list[gradfuse.Link]) -> Iterator[Row]:
    """After planning, each op's time is off by up to 10%, and the link by 25% either way."""
    graph, noise = graph_of(step), random.Random(0)
    for link in links:
        plans = [gradfuse.fuse(graph, link=link, strategy=name) for name in ("best-cap", "auto")]
        for slowdown in (0.75, 1.25):
            errors = {node["name"]: noise.uniform(0.9, 1.1) for node in step["nodes"]}
            cap, ours = (
                gradfuse.simulate(mistimed(plan.graph, errors), link=link.scaled(slowdown))
                for plan in plans
            )
            yield "wrong costs", "best-cap", cap.step_us, ours.step_us, ours.compute_us


def mistimed(graph: gradfuse.Graph, errors: dict[str, float]) -> gradfuse.Graph:
    step = json.loads(graph.to_json())
    for node in step["nodes"]:
        if "time_us" in node:
            node["time_us"] *= errors[node["name"]]
    return graph_of(step)


def sharded(step: Step, links: list[gradfuse.Link], ranks: int) -> Iterator[Row]:
    """Every plan is held to the memory that FSDP's default needs."""
    step = shard(step, ranks)
    graph, default = graph_of(step), graph_of(overlap_as_fsdp(step, *FSDP_DEFAULT))
    gradfuse.check(graph, default)
    limit = gradfuse.simulate(default).peak_bytes
    sweep = list(fsdp_sweep(step, limit))
    for link in links:
        peers = {
            "FSDP's default": gradfuse.simulate(default, link=link).step_us,
            "FSDP's best": min(gradfuse.simulate(one, link=link).step_us for one in sweep),
        }
        yield from rows("sharded", peers, gradfuse.fuse(graph, link=link, memory_limit=limit).plan)


def fsdp_sweep(step: Step, limit: int) -> Iterator[gradfuse.Graph]:
    for form in (step, without_resharding(step)):
        for cap in FSDP_CAPS:
            for depth in FSDP_DEPTHS:
                graph = graph_of(overlap_as_fsdp(form, cap, depth))
                if gradfuse.simulate(graph).peak_bytes > limit:
                    break
                yield graph


def rows(case: str, peers: dict[str, float], ours: gradfuse.Plan) -> Iterator[Row]:
    for name, step_us in (peers | {"lower bound": ours.lower_bound_us}).items():
        yield case, name, step_us, ours.prediction.step_us, ours.prediction.compute_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    bundled = sorted(path for path in GRAPHS.glob("*.json.gz") if "sharded" not in path.name)
    parser.add_argument("graphs", nargs="*", type=Path, default=bundled, help="gzipped steps")
    parser.add_argument("--links", nargs="+", default=LINKS, help="presets, files or speeds")
    parser.add_argument("--ranks", type=int, default=8, help="how many shards a weight has")
    args = parser.parse_args()
    links = [gradfuse.Link.load(source) for source in args.links]

    ratios = defaultdict(list)
    for step in map(read_step, args.graphs):
        for case, other, other_us, our_us, compute_us in (
            *data_parallel(step, links),
            *wrong_costs(step, links),
            *sharded(step, links, args.ranks),
        ):
            theirs, ours = (max(us - compute_us, compute_us / 100) for us in (other_us, our_us))
            ratios[case, other].append((theirs / ours, other_us / our_us))

    print("| step | beside | exposed time | step time | least step ratio | greatest |")
    print("| --- | --- | --- | --- | --- | --- |")
    for (case, other), pairs in ratios.items():
        exposed, steps = zip(*pairs, strict=True)
        means = f"{geometric_mean(exposed):.2f}x | {geometric_mean(steps):.3f}x"
        print(f"| {case} | {other} | {means} | {min(steps):.4f}x | {max(steps):.2f}x |")


if __name__ == "__main__":
    main()
