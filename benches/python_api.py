#!/usr/bin/env python3
"""Time each call of the Python interface on a small, a usual and a large graph.

Times are wall-clock, the best of several runs. Where plain Python can do a like job, it runs
beside: `json` for the files, a list of dicts for the builder. Needs a release build of the package.
"""

import argparse
import json
import pickle
import time
from pathlib import Path

import gradfuse
from gradfuse import Graph, GraphBuilder, Plan

GRAPHS = Path(__file__).resolve().parent.parent / "fixtures/graphs"
LINK = gradfuse.Link.load("a100x16-efa")


def in_a_row(step, copies):
    """The arguments of `GraphBuilder.add` for `copies` of `step`, and the outputs."""
    nodes, outputs = [], []
    for copy in range(copies):
        first = len(nodes)
        for node in step:
            inputs = [first + source for source in node.inputs]
            nodes.append(node._replace(name=f"{copy}/{node.name}", inputs=inputs))
        outputs += [first + output for output in step.outputs]
    return nodes, outputs


def build(nodes, outputs):
    builder = GraphBuilder()
    for name, op, kind, inputs, time_us, view, effect, _, attrs in nodes:
        builder.add(name, op, kind, inputs, time_us=time_us, view=view, effect=effect, attrs=attrs)
    return builder.build(outputs)


def build_dicts(nodes):
    return [
        dict(name=name, op=op, type=kind, inputs=inputs, time_us=time_us, view=view, attrs=attrs)
        for name, op, kind, inputs, time_us, view, _, _, attrs in nodes
    ]


def calls(nodes, outputs):
    """Each call by name, with plain Python's like of it if there is one."""
    graph = build(nodes, outputs)
    fused, plan = gradfuse.fuse(graph, link=LINK)
    text, plan_text, report = graph.to_json(), plan.to_json(), gradfuse.report(graph, link=LINK)
    parsed = json.loads(text)
    return {
        "build": (lambda: build(nodes, outputs), lambda: build_dicts(nodes)),
        "Graph.from_json": (lambda: Graph.from_json(text), lambda: json.loads(text)),
        "Graph.to_json": (graph.to_json, lambda: json.dumps(parsed)),
        "list(graph)": (lambda: list(graph), None),
        "simulate": (lambda: gradfuse.simulate(graph, link=LINK), None),
        "plan, ddp": (lambda: gradfuse.plan(graph, link=LINK, strategy="ddp"), None),
        "plan, auto": (lambda: gradfuse.plan(graph, link=LINK), None),
        "Plan.apply": (lambda: plan.apply(graph), None),
        "check": (lambda: gradfuse.check(graph, fused), None),
        "Plan.from_json.order": (
            lambda: Plan.from_json(plan_text).order,
            lambda: json.loads(plan_text),
        ),
        "pickle.dumps(plan)": (lambda: pickle.dumps(plan), None),
        "compare": (lambda: gradfuse.compare(graph, link=LINK), None),
        "Report.to_html": (report.to_html, None),
        "Report.to_trace": (report.to_trace, None),
    }


def best_ms(call, budget_s=0.3):
    times, deadline = [], time.perf_counter() + budget_s
    while time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def cell(ours, theirs):
    ours_ms = best_ms(ours)
    return f"{ours_ms:.3g}" + (f" ({best_ms(theirs) / ours_ms:.1f}x)" if theirs else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=30, help="of BERT, in the large graph")
    bert = Graph.load(GRAPHS / "bert-base.json.gz")
    inputs = [
        in_a_row(Graph.load(GRAPHS / "tiny.json"), 1),
        in_a_row(bert, 1),
        in_a_row(bert, parser.parse_args().copies),
    ]
    columns = [{name: cell(*pair) for name, pair in calls(*given).items()} for given in inputs]
    print("Milliseconds, and in brackets how many times faster than plain Python\n")
    print("| call |", *(f"{len(nodes):,} nodes |" for nodes, _ in inputs))
    print("| --- |" + " ---: |" * len(inputs))
    for name in columns[0]:
        print(f"| `{name}` |", *(f"{column[name]} |" for column in columns))


if __name__ == "__main__":
    main()
