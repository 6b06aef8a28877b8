"""Wall-clock steps of DataParallel(compile=True) beside compiled DistributedDataParallel.

    sudo benches/two_hosts.sh 1gbit python benches/compiled.py gpt2 resnet18

The method is that of data_parallel.py. Both sides use the same backend, and so the same kernels.
Dynamo cuts DDP's graph at its buckets, so that DDP too overlaps.
"""

import argparse
import copy
from functools import partial

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from data_parallel import CAPS_MIB, MODELS, race, report, step_ms
from gradfuse.torch import DataParallel


def compare(name, backend, rounds):
    model, inputs, labels = MODELS[name]()

    def wrapped(wrapper, **keywords):  # only gradients travel
        return wrapper(
            copy.deepcopy(model), init_sync=False, forward_sync_buffers=False, **keywords
        )

    def stock(**keywords):
        # Without isolation, every cap would run the graphs that were cut for the first.
        ddp = wrapped(DistributedDataParallel, **keywords)
        return torch.compile(ddp, backend=backend, isolate_recompiles=True)

    caps = {
        f"DDP, {cap} MiB": stock(bucket_cap_mb=cap, gradient_as_bucket_view=True)
        for cap in CAPS_MIB
    }
    ours = wrapped(DataParallel, compile={"backend": backend})
    contenders = {"DDP, default": stock(), **caps, "gradfuse": ours}
    steps = {label: partial(step_ms, each, inputs, labels) for label, each in contenders.items()}
    race(steps, 2)  # they compile, and DDP rebuilds its buckets
    while ours.plan is None:
        steps["gradfuse"]()
    steps["gradfuse"]()  # allocates the planned buckets
    times = race(steps, rounds)
    if dist.get_rank() == 0:
        report(name, times, caps, ours.plan)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--backend", choices=["inductor", "aot_eager"], default="inductor")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    for name in arguments.models:
        compare(name, arguments.backend, arguments.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
