"""Wall-clock steps of gradfuse's DataParallel beside DistributedDataParallel, on two ranks.

    sudo benches/two_hosts.sh 1gbit python benches/data_parallel.py gpt2 resnet18 mobilenet

A step is the forward and backward pass with averaged gradients, as long as the slower rank took.
In each round every contender takes one step, in shuffled order, so a ratio compares neighbours in
time. gradfuse gets no settings; DDP runs with its defaults and with a sweep of bucket caps.
With --compile both sides use the same backend, and so the same kernels. Dynamo cuts DDP's graph at
its buckets, so that DDP too overlaps.
"""

import argparse
import copy
import random
import statistics
import time
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from gradfuse.torch import DataParallel

CAPS_MIB = (0.25, 1, 4, 16)
COMPILED_CAPS_MIB = (1, 2, 4, 16)  # Dynamo refuses a cap below 1 MiB


class Gpt2(nn.Module):
    """26 MiB of gradients; the 8 MiB of the tied embedding are ready last."""

    def __init__(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        sizes = {"vocab_size": 8192, "n_positions": 128, "n_embd": 256, "n_layer": 6, "n_head": 4}
        no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        config = GPT2Config(**sizes, **no_dropout, use_cache=False, bos_token_id=0, eos_token_id=0)
        self.transformer = GPT2LMHeadModel(config)

    def forward(self, tokens):
        return self.transformer(tokens).logits.flatten(0, 1)


def gpt2():
    return Gpt2(), torch.randint(8192, (4, 128)), torch.randint(8192, (4 * 128,))


def classifier(name, images):
    from torchvision.models import get_model

    model = get_model(name, num_classes=100)
    return model, torch.randn(images, 3, 64, 64), torch.randint(100, (images,))


#: Each gives a model, its inputs and its labels.
MODELS = {
    "gpt2": gpt2,
    "resnet18": partial(classifier, "resnet18", 64),  # 43 MiB, most of it ready early
    "mobilenet": partial(classifier, "mobilenet_v3_small", 32),  # 6 MiB in 142 small gradients
}


def step_ms(model, inputs, labels):
    model.zero_grad()
    dist.barrier()
    start = time.perf_counter()
    cross_entropy(model(inputs), labels).backward()
    return 1e3 * (time.perf_counter() - start)


def race(steps, rounds):
    """The slower rank's milliseconds for each of `steps`, round by round."""
    names, shuffler = list(steps), random.Random(0)
    times = torch.zeros(len(names), rounds)
    for turn in range(rounds):
        for row in shuffler.sample(range(len(names)), len(names)):
            times[row, turn] = steps[names[row]]()
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return dict(zip(names, times.tolist(), strict=True))


def speedup(theirs, ours):
    """The median of the rounds' ratios, and its quartiles."""
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.3f}x ({low:.2f} to {high:.2f})"


def compare(name, rounds, backend):
    model, inputs, labels = MODELS[name]()

    def wrapped(wrapper, **keywords):  # only gradients travel
        return wrapper(
            copy.deepcopy(model), init_sync=False, forward_sync_buffers=False, **keywords
        )

    def stock(**keywords):
        ddp = wrapped(DistributedDataParallel, **keywords)
        # Without isolation, every cap would run the graphs that were cut for the first.
        return torch.compile(ddp, backend=backend, isolate_recompiles=True) if backend else ddp

    swept = partial(stock, gradient_as_bucket_view=True)
    sizes = COMPILED_CAPS_MIB if backend else CAPS_MIB
    caps = {f"DDP, {cap} MiB": swept(bucket_cap_mb=cap) for cap in sizes}
    ours = wrapped(DataParallel, compile={"backend": backend} if backend else False)
    contenders = {"DDP, default": stock(), **caps, "gradfuse": ours}
    steps = {label: partial(step_ms, each, inputs, labels) for label, each in contenders.items()}
    race(steps, 2)  # DDP rebuilds its buckets in its second step
    while ours.plan is None:
        steps["gradfuse"]()
    steps["gradfuse"]()  # allocates the planned buckets
    times = race(steps, rounds)
    if dist.get_rank() == 0:
        report(name, times, caps, ours.plan)


def report(name, times, caps, plan):
    medians = {label: statistics.median(samples) for label, samples in times.items()}
    best, predicted = min(caps, key=medians.get), plan.prediction.step_us / 1e3
    print(f"{name}: " + "; ".join(f"{label} {ms:.1f} ms" for label, ms in medians.items()))
    for label in ("DDP, default", best):
        print(f"  against {label}: {speedup(times[label], times['gradfuse'])}")
    print(f"  predicted {predicted:.1f} ms ({predicted / medians['gradfuse'] - 1:+.1%})")
    print("  buckets in MiB:", *(f"{b.bytes / 2**20:.2f}" for b in plan.buckets), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--compile", nargs="?", const="inductor", choices=["inductor", "aot_eager"])
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    for name in arguments.models:
        compare(name, arguments.rounds, arguments.compile)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
