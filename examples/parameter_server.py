"""Train an embedding model with two workers and two server shards, and compare with one process.

    torchrun --nproc-per-node 4 examples/parameter_server.py

The model averages the embeddings of a few words and classifies the result. Each server holds half
the rows of the embedding table, under lazy Adam, and half those of the classifier, under SGD.
gradfuse shards, routes, aggregates and updates; `torch.distributed` only carries arrays.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from gradfuse.server import SGD, Adam, Shard, Sharding, normal_rows

WORKERS, SERVERS = (0, 1), (2, 3)  # their ranks
WORDS, WIDTH, CLASSES = 501, 16, 5
BATCH, LENGTH, STEPS = 64, 6, 40
TABLE_LR, HEAD_LR, MOMENTUM = 0.05, 0.1, 0.9
TABLE, HEAD = Sharding(WORDS, len(SERVERS)), Sharding(CLASSES, len(SERVERS))

Array = NDArray[Any]


class Outcome(NamedTuple):
    losses: Array
    table: Array
    head: Array


def first_rows(rows: range, seed: int) -> Array:
    return normal_rows((len(rows), WIDTH), first_row=rows.start, deviation=0.1, op_seed=seed)


def batches() -> Iterator[tuple[Array, Array]]:
    """Words and labels. The words of a sample all leave its label as their remainder."""
    random = np.random.default_rng(0)
    for _ in range(STEPS):
        labels = random.integers(CLASSES, size=BATCH)
        quotients = random.integers(WORDS // CLASSES, size=(BATCH, LENGTH))
        yield quotients * CLASSES + labels[:, None], labels


def loss_of(embedded: torch.Tensor, head: torch.Tensor, labels: Array) -> torch.Tensor:
    return cross_entropy(embedded.mean(1) @ head.T, torch.from_numpy(labels))


def send(peer: int, array: Array) -> None:
    dist.send(torch.tensor(len(array)), peer)
    dist.send(torch.from_numpy(array), peer)


def receive(peer: int, *row_shape: int, dtype: torch.dtype = torch.float32) -> Array:
    length = torch.tensor(0)
    dist.recv(length, peer)
    tensor = torch.empty(int(length), *row_shape, dtype=dtype)
    dist.recv(tensor, peer)
    return tensor.numpy()


def serve(server: int) -> None:
    shard, rows = Shard(len(WORKERS)), TABLE.shard(server)
    shard.add("table", first_rows(rows, 1), Adam(TABLE_LR, lazy=True), first_row=rows.start)
    shard.add("head", first_rows(HEAD.shard(server), 2), SGD(HEAD_LR, momentum=MOMENTUM))

    def answer_pulls() -> None:
        for worker in WORKERS:
            send(worker, shard.pull_rows("table", worker, receive(worker, dtype=torch.int64)))
            send(worker, shard.pull("head", worker))

    for _ in range(STEPS):
        answer_pulls()
        for worker in WORKERS:
            words = receive(worker, dtype=torch.int64)
            shard.push_rows("table", worker, words, receive(worker, WIDTH))
            shard.push("head", worker, receive(worker, WIDTH))
    answer_pulls()


def pull(words: Array) -> tuple[Array, Array]:
    """The embeddings of `words`, and the whole classifier."""
    embedded, head = np.empty((*words.shape, WIDTH), np.float32), []
    for server, rows in zip(SERVERS, TABLE.shards(), strict=True):
        held = (rows.start <= words) & (words < rows.stop)
        send(server, words[held])
        embedded[held] = receive(server, WIDTH)
        head.append(receive(server, WIDTH))
    return embedded, np.concatenate(head)


def push(words: Array, embedded_grad: Array, head_grad: Array) -> None:
    parts = TABLE.route(words, embedded_grad)
    for server, (indices, values), rows in zip(SERVERS, parts, HEAD.shards(), strict=True):
        send(server, indices)
        send(server, values)
        send(server, head_grad[rows.start : rows.stop])


def work(worker: int) -> Outcome:
    """Trains on this worker's share of each batch. The losses are those of that share."""
    own, losses = slice(worker, None, len(WORKERS)), []
    for words, labels in batches():
        words = words[own].copy()
        weights = [torch.from_numpy(array).requires_grad_() for array in pull(words)]
        loss = loss_of(weights[0], weights[1], labels[own])
        push(words, *(grad.contiguous().numpy() for grad in torch.autograd.grad(loss, weights)))
        losses.append(loss.item())
    return Outcome(np.array(losses), *pull(np.arange(WORDS)))


def train_together() -> Outcome | None:
    """Plays this rank's part. Workers return the outcome."""
    rank, workers = dist.get_rank(), dist.new_group(list(WORKERS))
    if rank in SERVERS:
        serve(SERVERS.index(rank))
        return None
    outcome = work(rank)
    dist.all_reduce(torch.from_numpy(outcome.losses), group=workers)
    return outcome._replace(losses=outcome.losses / len(WORKERS))


def train_alone() -> Outcome:
    """The same training in one process, with PyTorch's own optimizers."""
    table = torch.from_numpy(first_rows(range(WORDS), 1)).requires_grad_()
    head = torch.from_numpy(first_rows(range(CLASSES), 2)).requires_grad_()
    adam = torch.optim.SparseAdam([table], TABLE_LR)
    sgd, losses = torch.optim.SGD([head], HEAD_LR, MOMENTUM), []
    for words, labels in batches():
        loss = loss_of(torch.embedding(table, torch.from_numpy(words), sparse=True), head, labels)
        loss.backward()
        for optimizer in (adam, sgd):
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return Outcome(np.array(losses), table.detach().numpy(), head.detach().numpy())


def main() -> None:
    dist.init_process_group("gloo")
    if dist.get_world_size() != len(WORKERS + SERVERS):
        raise SystemExit(f"this example needs {len(WORKERS + SERVERS)} ranks")
    together = train_together()
    if together and dist.get_rank() == 0:
        print(f"loss {together.losses[0]:.4f} -> {together.losses[-1]:.4f}")
        for name, ours, theirs in zip(Outcome._fields, together, train_alone(), strict=True):
            print(f"{name}: within {np.abs(ours - theirs).max():.0e} of one process")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
