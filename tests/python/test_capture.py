"""A model's step, captured as a graph."""

import copy

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import gradfuse
from gradfuse.torch import capture_step


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(512, 256)
        self.norm = nn.BatchNorm1d(256)
        self.frozen = nn.Linear(256, 256).requires_grad_(False)
        self.idle = nn.Linear(2, 2, bias=False)
        self.head = nn.Linear(256, 512, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.frozen(self.norm(self.embed(tokens))).relu_()
        return self.head(nn.functional.dropout(hidden))


def loss(model, tokens):
    return nn.functional.cross_entropy(model(tokens), tokens)


@pytest.fixture(scope="module")
def graph():
    return capture_step(Model(), loss, torch.randint(512, (128,)))


def test_each_trainable_parameter_has_one_all_reduce(graph):
    reduced = {n.attrs["parameter"]: n.type for n in graph if n.op == "AllReduce"}
    assert reduced == {
        "embed.weight": "f32[512,256]",
        "norm.weight": "f32[256]",
        "norm.bias": "f32[256]",
        "idle.weight": "f32[2,2]",
    }
    assert sum(node.op == "AllReduce" for node in graph) == 4


def test_mutations_are_barriers(graph):
    effects = {node.op.split(".")[1]: node.effect for node in graph if "." in node.op}
    assert effects["relu_"] is True and effects["add_"] is True
    assert not effects["mm"]


def test_times_belong_to_their_ops(graph):
    def times(op):
        return [node.time_us for node in graph if node.op.split(".")[1:2] == [op]]

    assert min(times("mm")) > 5 * min(times("t")) > 0


def test_the_saved_graph_can_be_fused(graph, tmp_path):
    graph.save(tmp_path / "step.json.gz")
    _, plan = gradfuse.fuse(gradfuse.Graph.load(tmp_path / "step.json.gz"), link="1Gbit/s,1s")
    assert len(plan.buckets) < 4


def test_nothing_of_the_users_changes():
    model, tokens = Model(), torch.randint(512, (8,))
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    capture_step(model, loss, tokens, repeats=1)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_batch_may_be_nested():
    def weighted(model, batch, weight):
        return weight * loss(model, batch["tokens"][0])

    graph = capture_step(Model(), weighted, {"tokens": [torch.randint(512, (8,))]}, 0.5, repeats=1)
    assert [node.type for node in graph if node.op == "Input"].count("s64[8]") == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_on_a_value_is_followed(sign):
    def branching(model, x):
        return (model(x).sin() if (x > 0).all() else model(x).exp()).sum()

    graph = capture_step(nn.Linear(2, 2), branching, sign * torch.ones(2), repeats=1)
    assert any(node.op == "aten.exp" for node in graph) == (sign < 0)


def test_a_frozen_model_is_refused():
    with pytest.raises(ValueError, match="no trainable parameters"):
        capture_step(Model().requires_grad_(False), loss, torch.randint(512, (8,)))
