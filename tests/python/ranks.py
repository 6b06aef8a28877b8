"""Real gloo ranks on loopback, kept between tests because importing torch is slow."""

import multiprocessing
import os
import tempfile
import time
import traceback
from multiprocessing.connection import wait


class Ranks:
    """Runs a function on every rank of a fresh default process group."""

    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])
        self._workers = []

    def run(self, function, *args, world=2, timeout=120):
        """What `function(*args)` returns on each rank. An exception or a hang fails the test."""
        while len(self._workers) < world:
            ours, theirs = self._context.Pipe()
            process = self._context.Process(target=_serve, args=(theirs,))
            process.start()
            theirs.close()
            self._workers.append((process, ours))
        pipes = [pipe for _, pipe in self._workers[:world]]
        with tempfile.TemporaryDirectory() as folder:
            for rank, pipe in enumerate(pipes):
                pipe.send((f"file://{folder}/store", rank, world, function, args))
            try:
                return _collect(pipes, time.monotonic() + timeout)
            except BaseException:
                self.close()  # the other ranks may be stuck in a collective
                raise

    def close(self):
        for process, pipe in self._workers:
            process.kill()
            process.join()
            pipe.close()
        self._workers = []


def _collect(pipes, deadline):
    results = {}
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        answered = wait(waiting, max(deadline - time.monotonic(), 0))
        assert answered, f"ranks {[pipes.index(pipe) for pipe in waiting]} hang"
        for pipe in answered:
            failure, results[pipe] = pipe.recv()
            assert failure is None, f"rank {pipes.index(pipe)} failed:\n{failure}"
    return [results[pipe] for pipe in pipes]


def _serve(pipe):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    while True:
        store, rank, world, function, args = pipe.recv()
        try:
            dist.init_process_group("gloo", store, rank=rank, world_size=world)
            result = function(*args)
            dist.barrier()
            dist.destroy_process_group()
            pipe.send((None, result))
        except BaseException:
            pipe.send((traceback.format_exc(), None))
