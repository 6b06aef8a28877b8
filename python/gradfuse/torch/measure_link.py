"""Measure the all-reduce times of a job's ranks and write them as a link file.

Start it as you start the job:  torchrun ... -m gradfuse.torch.measure_link link.json
"""

import argparse
import os
import shlex
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from gradfuse import Error, Link

from .measure import measure_costs


def main() -> None:
    """Rank 0 writes the file, and prints the flags that go with it."""
    parser = argparse.ArgumentParser("torchrun ... -m gradfuse.torch.measure_link")
    parser.description = __doc__.splitlines()[0]
    parser.add_argument("output", type=Path, help="the link file, written by rank 0")
    parser.add_argument("--cpu", action="store_true", help="use gloo even if there is a GPU")
    arguments = parser.parse_args()
    if int(os.environ.get("WORLD_SIZE", "1")) < 2:
        parser.error("start this under torchrun, with at least two ranks")

    device = torch.device("cpu")
    accelerator = None if arguments.cpu else torch.accelerator.current_accelerator(True)
    if accelerator is not None and dist.get_default_backend_for_device(accelerator) != "gloo":
        device = torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", "0")))
        torch.accelerator.set_device_index(device)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    costs, rank = measure_costs(device=device), dist.get_rank()
    dist.destroy_process_group()
    if rank != 0:
        return
    link = costs["link"]
    assert isinstance(link, Link)
    try:
        link.save(arguments.output)
    except Error as error:
        sys.exit(f"error: {error}")
    print(
        f"--link {shlex.quote(str(arguments.output))} "
        f"--launch-overhead {costs['launch_overhead']:.0f}us "
        f"--contention {costs['contention']:.2f} "
        f"--packing-bandwidth {costs['packing_bandwidth']:.0f}B/s"
    )


if __name__ == "__main__":
    main()
