"""The order in which a step really ran its heavy ops and its collectives."""

from torch.autograd.profiler import profile

WORDS = {
    "aten::mm": "mm",
    "aten::convolution_backward": "convolution",
    "c10d::allreduce_": "send",
    "_c10d_functional::all_reduce_": "send",
    "_c10d_functional::all_gather_into_tensor": "send",
    "_c10d_functional::reduce_scatter_tensor": "send",
    "_c10d_functional::wait_tensor": "wait",
}


def order_of(step):
    """Runs `step`, and gives a word for each such op that is not part of another."""
    with profile() as profiler:
        step()
    order, end = [], 0
    for event in sorted(profiler.function_events, key=lambda event: event.time_range.start):
        if event.name in WORDS and event.time_range.start >= end:
            order.append(WORDS[event.name])
            end = event.time_range.end
    return " ".join(order)
