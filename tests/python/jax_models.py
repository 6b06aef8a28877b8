"""A small transformer, trained with Adam on four CPU devices in several ways."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

WIDTH, HEADS, WORDS, LENGTH, BATCH = 16, 2, 24, 8, 8
BLOCK = {"attend": (WIDTH, 3 * WIDTH), "up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)}
# Too large for XLA to print by default.
POSITIONS = np.sin(np.arange(LENGTH * WIDTH, dtype=np.float32).reshape(LENGTH, WIDTH) / 3)


def initial_weights(layers):
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(0, 0.2, shape).astype(np.float32)

    blocks = [{name: normal(*shape) for name, shape in BLOCK.items()} for _ in range(layers)]
    return {"words": normal(WORDS, WIDTH), "blocks": blocks}


def block(x, weights):
    heads = (jax.nn.standardize(x) @ weights["attend"]).reshape(*x.shape[:2], 3, HEADS, -1)
    attended = jax.nn.dot_product_attention(*heads.transpose(2, 0, 1, 3, 4), is_causal=True)
    x = x + attended.reshape(x.shape)
    return x + jax.nn.gelu(x @ weights["up"]) @ weights["down"]


def loss(weights, tokens):
    x = jax.nn.one_hot(tokens[:, :-1], WORDS) @ weights["words"] + POSITIONS
    if isinstance(weights["blocks"], dict):
        x, _ = jax.lax.scan(lambda x, each: (block(x, each), None), x, weights["blocks"])
    else:
        for each in weights["blocks"]:
            x = block(x, each)
    chances = jax.nn.log_softmax(x @ weights["words"].T)
    return -(chances * jax.nn.one_hot(tokens[:, 1:], WORDS)).sum(-1).mean()


def adam(state, gradients):
    weights, first, second = state
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, gradients)
    weights = jax.tree.map(lambda w, m, v: w - 0.01 * m / (v**0.5 + 1e-6), weights, first, second)
    return weights, first, second


def partitioned_step(state, tokens):
    value, gradients = jax.value_and_grad(loss)(state[0], tokens)
    return adam(state, gradients), value


def fully_sharded_step(state, tokens):
    """Inside `shard_map`: each gather's gradient is a reduce-scatter."""

    def sharded_loss(shards):
        whole = jax.tree.map(lambda w: jax.lax.all_gather(w, "data", tiled=True), shards)
        return jax.lax.pmean(loss(whole, tokens), "data")

    value, gradients = jax.value_and_grad(sharded_loss)(state[0])
    return adam(state, gradients), value


class Training:
    """`way` is `data-parallel`, `scanned`, `fully-sharded` or `two-axes`."""

    def __init__(self, way, layers=2):
        devices = np.array(jax.devices()[:4]).reshape((2, 2) if way == "two-axes" else (4, 1))
        self.mesh = Mesh(devices, ("data", "model"))
        self.weights = initial_weights(layers)
        self.spec = {"fully-sharded": P("data"), "two-axes": P(None, "model")}.get(way, P())
        if way == "scanned":
            self.weights["blocks"] = jax.tree.map(lambda *w: np.stack(w), *self.weights["blocks"])
        step = partitioned_step
        if way == "fully-sharded":
            specs = {"in_specs": (self.spec, P("data")), "out_specs": (self.spec, P())}
            step = jax.shard_map(fully_sharded_step, mesh=self.mesh, **specs)
        self.step = jax.jit(step, donate_argnums=0)

    def place(self, value, spec):
        sharding = NamedSharding(self.mesh, spec)
        return jax.make_array_from_callback(value.shape, sharding, lambda part: value[part].copy())

    def start(self):
        zeros = jax.tree.map(np.zeros_like, self.weights)
        state = jax.tree.map(lambda w: self.place(w, self.spec), (self.weights, zeros, zeros))
        tokens = np.random.default_rng(1).integers(WORDS, size=(BATCH, LENGTH + 1), dtype=np.int32)
        return state, self.place(tokens, P("data"))

    def run(self, steps=4):
        state, tokens = self.start()
        losses = []
        for _ in range(steps):
            state, value = self.step(state, tokens)
            losses.append(float(value))
        return state, losses

    def compiled_text(self):
        return self.step.lower(*self.start()).compile().as_text()
