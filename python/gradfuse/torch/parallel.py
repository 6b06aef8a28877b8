"""`DataParallel`: DistributedDataParallel with planned buckets."""

from __future__ import annotations

import inspect
import logging
import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.join import Join, JoinHook
from torch.nn.parallel import DistributedDataParallel

from gradfuse import Graph, Link, Options, Plan

from . import _private, planning
from .agreement import require_same
from .arguments import Parameters, agree_on_arguments, facts_of_plan, thawed
from .measure import LARGEST_BYTES, measure_costs
from .reducer import Reducer
from .timing import StepTimer

_log = logging.getLogger("gradfuse")

#: Steps that are not timed: they allocate, tune kernels and compile.
WARM_UP_STEPS = 2
#: Steps until the plan is first held against the clock. Each pause is four times the last, so that
#: checking costs next to nothing even where the prediction is always wrong.
FIRST_PAUSE = 8
#: A step that misses its prediction by this share is planned anew.
DRIFT = 0.2


class DataParallel(DistributedDataParallel):
    """A drop-in for `DistributedDataParallel` that plans its buckets from measurements.

    The first seven steps are timed, and send their gradients after the backward pass. Then the
    link is measured, and all ranks change to the same plan. If later steps stray far from its
    prediction, that is done again.

    Args:
        module, *args, **kwargs: as for `DistributedDataParallel`. `bucket_cap_mb` is an upper
            limit on what the planner may choose.
        link: a `gradfuse.Link`, or whatever `Link.load` takes, in place of the measured one.
        plan: a `gradfuse.Plan` or its file, to use from the first step on.
        compile: True, or arguments for `torch.compile`, to let the planner reorder compute too.
        options: further `gradfuse.Options`. Costs given here replace measured ones.

    Raises:
        RankMismatchError: on every rank, if they differ in model, options or plan.
    """

    #: The plan in force, None while the first steps are timed. `print` it, or `save` it.
    plan: Plan | None
    #: The timed step that the plan was made for; None before that, and with a given plan.
    step_graph: Graph | None
    #: What the planner is given: the options, and the costs once they are measured.
    options: Options
    _reducer: Reducer | None = None

    def __init__(
        self,
        module: nn.Module,
        *args: Any,
        link: Link | str | os.PathLike[str] | None = None,
        plan: Plan | str | os.PathLike[str] | None = None,
        compile: bool | Mapping[str, Any] = False,
        options: Options | None = None,
        **kwargs: Any,
    ) -> None:
        ddp = inspect.signature(DistributedDataParallel).bind(module, *args, **kwargs).arguments
        options = options or {}
        if link is not None:
            options = options | {"link": link}
        plan, options = agree_on_arguments(ddp, plan, options, compile)
        super().__init__(module, *args, **kwargs)
        self.plan, self.step_graph, self.options = plan, None, options
        self._compile = dict(compile) if isinstance(compile, Mapping) else {} if compile else None
        self._given_options, self._pause = options, FIRST_PAUSE
        self._comm_hook: Callable[[Any], torch.futures.Future[Tensor]] | None = None
        self._drop_ddp_reducer()
        self._start(Parameters(self.module))

    def _drop_ddp_reducer(self) -> None:
        # DDP has checked the arguments and broadcast the weights. This frees its hooks and buckets.
        del self.reducer
        self.logger = None

    def _start(self, parameters: Parameters) -> None:
        """Set up for the parameters that are trainable now. All ranks are here together."""
        self._weights, dense = parameters, parameters.dense
        self._has_rebuilt_buckets = self.plan is not None  # ZeRO's hooks wait for this
        reducer = Reducer(
            dense,
            parameters.sparse,
            self.process_group,
            find_unused=self.find_unused_parameters,
            second_round=self.find_unused_parameters or self._compile is not None,
            keep_grads=not self.gradient_as_bucket_view,
        )
        reducer.comm_hook, reducer.static = self._comm_hook, self.static_graph
        self._reducer = reducer
        if self.plan is not None:
            reducer.adopt(planning.buckets_of(self.plan, dense))
        else:
            reducer.adopt(planning.one_bucket_per_dtype(dense))
            if dense:
                self._time_gradients(skip=WARM_UP_STEPS)
        self._compiled: tuple[Callable[..., Any], ...] = ()  # a tuple, lest it become a submodule
        if self._compile is not None:
            from .compile import compile_module  # imports Inductor, which takes seconds

            self._measure_costs()
            self._compiled = (compile_module(self.module, reducer, self.options, self._compile),)

    def _measure_costs(self) -> None:
        if not {"link", "launch_overhead", "contention"} <= self.options.keys():
            largest = min(sum(p.nbytes for p in self._weights.dense.values()), LARGEST_BYTES)
            costs = measure_costs(self.process_group, self.device, largest_bytes=largest)
            self.options = costs | self.options

    def _time_gradients(self, skip: int) -> None:
        assert self._reducer is not None
        names, group = list(self._weights.dense), self.process_group
        self._reducer.timer = StepTimer(
            names, group, self.device, _weakly(self._settle), skip=skip, among_ranks=ReduceOp.MAX
        )

    def _watch_steps(self) -> None:
        assert self._reducer is not None
        skip, self._pause = self._pause, 4 * self._pause
        # The rank that starts a step last waits for no other's data loader.
        review, group = _weakly(self._review), self.process_group
        self._reducer.watch = StepTimer(
            [], group, self.device, review, skip=skip, among_ranks=ReduceOp.MIN
        )

    def _review(self, _: object, step_us: float) -> None:
        """Measure and plan again if the steps are no longer those that the plan was made for."""
        assert self._reducer is not None and self.plan is not None
        self._reducer.watch = None
        if self._comm_hook is not None:  # it changes the costs, and may keep state by bucket
            return
        if abs(step_us - self.plan.prediction.step_us) > DRIFT * step_us:
            self.options = self._given_options
            self._measure_costs()
            self._time_gradients(skip=0)
        else:
            self._watch_steps()

    def _settle(self, ready_us: dict[str, float], end_us: float) -> None:
        """Plan from times that all ranks share, and change to the plan if all made the same."""
        assert self._reducer is not None
        self._reducer.timer = None
        self._measure_costs()
        graph = planning.step_graph(
            type(self.module).__name__, self._weights.dense, ready_us, end_us
        )
        plan = planning.plan_step(graph, self.options)
        require_same(facts_of_plan(plan), self.process_group, self.device)
        self._reducer.adopt(planning.buckets_of(plan, self._weights.dense))
        self.plan, self.step_graph, self._has_rebuilt_buckets = plan, graph, True
        if "link" not in self._given_options:
            self._watch_steps()
        if self.process_group.rank() == 0:
            _log.info("%s", plan)

    @torch.compiler.disable(recursive=False)  # type: ignore[untyped-decorator]
    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run the module; the backward pass from its outputs averages the gradients."""
        inputs, kwargs = self._before_forward(inputs, kwargs)
        if self._compiled:
            output = self._compiled[0](*inputs, **kwargs)
        else:
            output = _private.run_module(self, *inputs, **kwargs)
        self._after_forward(output)
        return output

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before_forward(self, inputs: Any, kwargs: Any) -> tuple[Any, Any]:
        if self._synchronizes and (
            self._reducer is None or any(p.requires_grad for p in self._weights.frozen)
        ):
            self._restart()
        still_active = Join.notify_join_context(self)
        if self._reducer is not None:
            if torch.is_grad_enabled():
                self._reducer.before_forward()
            self._reducer.divide_by(self._divisor(still_active))
        if self.will_sync_module_buffers():  # type: ignore[no-untyped-call]
            _private.sync_buffers(self)
        _private.announce_sync(self)
        if self.device_ids and (inputs or kwargs):
            moved = self.to_kwargs(inputs, kwargs, self.device_ids[0])  # type: ignore[no-untyped-call]
            (inputs,), (kwargs,) = moved
        return inputs, kwargs

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _after_forward(self, output: Any) -> None:
        self.require_forward_param_sync = self._synchronizes
        if self._synchronizes and any(p.requires_grad for p in self._weights.trainable):
            assert self._reducer is not None
            self._reducer.after_forward(_private.tensors_in(output))

    @property
    def _synchronizes(self) -> bool:
        return torch.is_grad_enabled() and self.require_backward_grad_sync

    def _restart(self) -> None:
        """Begin again after unpickling, or because a frozen parameter has become trainable."""
        # What was trainable keeps its place, or parts that train in turns would never settle.
        with thawed(self._weights.trainable):
            parameters = Parameters(self.module)
            require_same(parameters.facts(), self.process_group, self.device)
            if parameters.dense.keys() != self._weights.dense.keys():
                self.plan = self.step_graph = None
            if self._reducer is not None:
                self._reducer.stop_listening()
            self._start(parameters)

    def _divisor(self, still_active: dist.Work | None) -> int:
        if still_active is None or self._counts_joined_ranks:
            return self.process_group.size()
        still_active.wait()
        return int(still_active.result()[0].item())

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """The hook with which `join()` lets ranks have different numbers of batches."""
        self._counts_joined_ranks = kwargs.get("divide_by_initial_world_size", True)
        return _JoinHook(self)

    def register_comm_hook(self, state: object, hook: Callable[..., Any]) -> None:
        """As in DDP: `hook(state, bucket)` returns a future of the bucket's reduced buffer."""
        if self._comm_hook is not None:
            raise RuntimeError("register_comm_hook can only be called once")
        self._comm_hook = partial(hook, state)
        if self._reducer is not None:
            self._reducer.comm_hook = self._comm_hook

    def _set_static_graph(self) -> None:
        # DDP's constructor calls this, and so do scripts older than its `static_graph`.
        self.static_graph = True
        if self._reducer is not None:
            self._reducer.static = True

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_reducer": None, "_compiled": (), "_comm_hook": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._drop_ddp_reducer()


class _JoinHook(JoinHook):
    """Answers the others' collectives on a rank that has run out of batches."""

    def __init__(self, model: DataParallel) -> None:
        self._model = model

    def main_hook(self) -> None:
        model = self._model
        model.require_forward_param_sync = _private.shadow_forward(model)
        if model.require_forward_param_sync:
            assert model._reducer is not None
            model._reducer.take_part_empty_handed()

    def post_hook(self, is_last_joiner: bool) -> None:
        _private.sync_final_model(self._model, is_last_joiner)


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    reference = weakref.WeakMethod(method)

    def call(*args: Any) -> None:
        if (alive := reference()) is not None:
            alive(*args)

    return call
