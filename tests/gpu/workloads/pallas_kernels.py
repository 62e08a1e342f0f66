"""The Pallas kernels that come with JAX, for both of its GPU backends.

Those for Mosaic GPU have specialised warps, bulk tensor copies, asynchronous matrix products and clusters.
"""

import harness
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.gpu import attention, attention_mgpu, hopper_matmul_mgpu, layer_norm, softmax


def random(*shape, dtype=np.float16):
    return jax.device_put(np.random.default_rng(shape).standard_normal(shape).astype(dtype))


def with_gradient(function):
    def both(x):
        result, pull_back = jax.vjp(function, x)
        return result, *pull_back(result)

    return jax.jit(both)


def triton_softmax():
    return jax.jit(softmax.softmax)(random(2048, 1000))


def triton_layer_norm():
    normalised = with_gradient(lambda x: layer_norm.layer_norm(x, x[0, 0], x[0, 1]))
    return normalised(random(4, 512, 1024, dtype=jnp.float32))


def triton_attention():
    return with_gradient(lambda x: attention.mha(*x, None, sm_scale=0.125, causal=True))(random(3, 2, 512, 8, 64))


def mosaic_matmul(**options):
    config = hopper_matmul_mgpu.TuningConfig(tile_m=128, tile_n=128, tile_k=64, max_concurrent_steps=3, **options)
    return jax.jit(lambda x: hopper_matmul_mgpu.matmul(*x, None, config))(random(2, 2048, 2048))


def mosaic_matmul_in_clusters():
    return mosaic_matmul(cluster_dimension=hopper_matmul_mgpu.MatmulDimension.M)


def mosaic_attention():
    config = attention_mgpu.TuningConfig(block_q=64, block_kv=128, max_concurrent_steps=2)
    return jax.jit(lambda x: attention_mgpu.attention(*x, config))(random(3, 2, 1024, 8, 128))


def steps():
    if jax.default_backend() != "gpu":
        raise RuntimeError("JAX found no GPU")
    triton = triton_softmax, triton_layer_norm, triton_attention
    return [(step.__name__, step) for step in (*triton, mosaic_matmul, mosaic_matmul_in_clusters, mosaic_attention)]


harness.run(steps)
