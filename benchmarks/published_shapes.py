"""The GGUF keys and tensor shapes of published models, for files of random weights.

Each tensor has the type that llama-quantize gives it in a file of that kind.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.gguf_writer import Kind
from benchmarks.random_gguf import Random, Shape, Stored

HEAD_GAIN = 4  # spreads the logits, so that the sampler meets a few likely tokens
UNROTATED = 1e30  # divides a rotary frequency to nothing


def _ones(count: int) -> np.ndarray:
    return np.ones(count, np.float32)


def _zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def _norms(width: int, *names: str) -> dict[str, Stored]:
    return {f"{name}.weight": _ones(width) for name in names}


def _matrices(kind: Kind, **shapes: tuple[int, ...]) -> dict[str, Stored]:
    return {f"{name}.weight": Random(shape, kind) for name, shape in shapes.items()}


def _dense(kind: Kind, width: int, neurons: int) -> dict[str, Stored]:
    inward = (neurons, width)
    return _matrices(kind, ffn_gate=inward, ffn_up=inward, ffn_down=(width, neurons))


def _attention(kind: Kind, width: int, queries: int, keys: int, mixed: int) -> dict[str, Stored]:
    return _matrices(
        kind,
        attn_q=(queries, width),
        attn_k=(keys, width),
        attn_v=(keys, width),
        attn_output=(width, mixed),
    )


def _in_block(number: int, tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    return {f"blk.{number}.{name}": tensor for name, tensor in tensors.items()}


def _table_kind(kind: Kind) -> Kind:
    """For an embedding that is also the head."""
    return Kind.Q6_K if kind == Kind.Q4_0 else kind


def qwen35_4b(kind: Kind) -> Shape:
    width = 2560
    keys: dict[str, Any] = {
        "block_count": 32,
        "context_length": 262_144,
        "embedding_length": width,
        "feed_forward_length": 9216,
        "full_attention_interval": 4,
        "attention.head_count": 16,
        "attention.head_count_kv": 4,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 32,
        "ssm.inner_size": 4096,
    }
    attention = _attention(kind, width, 2 * 4096, 1024, 4096)
    attention |= _norms(256, "attn_q_norm", "attn_k_norm")
    delta_net = _matrices(
        kind,
        attn_qkv=(8192, width),
        attn_gate=(4096, width),
        ssm_alpha=(32, width),
        ssm_beta=(32, width),
        ssm_out=(width, 4096),
    )
    delta_net |= _matrices(Kind.F32, ssm_conv1d=(8192, 4)) | _norms(128, "ssm_norm")
    delta_net |= {"ssm_a": -0.1 * _ones(32), "ssm_dt.bias": _zeros(32)}
    tensors = _norms(width, "output_norm")
    tensors["token_embd.weight"] = Random((248_320, width), _table_kind(kind), HEAD_GAIN)
    for number in range(keys["block_count"]):
        mixer = attention if number % 4 == 3 else delta_net
        norms = _norms(width, "attn_norm", "post_attention_norm")
        tensors |= _in_block(number, mixer | norms | _dense(kind, width, 9216))
    return Shape("qwen35", keys, tensors)


def gemma4_e2b(kind: Kind) -> Shape:
    width = 1536
    layers = 35
    sliding = [number % 5 != 4 for number in range(layers)]
    neurons = [6144] * 15 + [12_288] * 20
    keys = {
        "block_count": layers,
        "context_length": 131_072,
        "embedding_length": width,
        "embedding_length_per_layer_input": 256,
        "feed_forward_length": neurons,
        "final_logit_softcapping": 30.0,
        "attention.head_count": 8,
        "attention.head_count_kv": 1,
        "attention.key_length": 512,
        "attention.value_length": 512,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.shared_kv_layers": 20,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": sliding,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }
    tensors = _norms(width, "output_norm") | _norms(256, "per_layer_proj_norm")
    tensors |= _matrices(Kind.BF16, per_layer_model_proj=(layers * 256, width))
    tensors |= _matrices(_table_kind(kind), per_layer_token_embd=(262_144, layers * 256))
    tensors["token_embd.weight"] = Random((262_144, width), _table_kind(kind), HEAD_GAIN)
    tensors["rope_freqs.weight"] = np.concatenate([_ones(64), UNROTATED * _ones(192)])
    for number in range(layers):
        head = 256 if sliding[number] else 512
        block = _attention(kind, width, 8 * head, head, 8 * head)
        # This family leaves its scores unscaled, and has small norms in place of a scale.
        block |= {f"attn_{name}_norm.weight": head**-0.25 * _ones(head) for name in "qk"}
        block |= _dense(kind, width, neurons[number])
        block |= _matrices(kind, inp_gate=(256, width), proj=(width, 256))
        block |= _norms(width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        block |= _norms(width, "post_norm") | _norms(1, "layer_output_scale")
        tensors |= _in_block(number, block)
    return Shape("gemma4", keys, tensors)


def gpt_oss_20b(kind: Kind) -> Shape:
    """`kind` is that of the experts. The other matrices are Q8_0."""
    width = 2880
    experts = 32
    keys: dict[str, Any] = {
        "block_count": 24,
        "context_length": 131_072,
        "embedding_length": width,
        "feed_forward_length": width,
        "expert_count": experts,
        "expert_used_count": 4,
        "expert_feed_forward_length": width,
        "attention.head_count": 64,
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.sliding_window": 128,
        "rope.freq_base": 150_000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
    square = (experts, width, width)
    block = _attention(Kind.Q8_0, width, 4096, 512, 4096)
    block |= _matrices(Kind.F32, ffn_gate_inp=(experts, width))
    block |= _matrices(kind, ffn_gate_exps=square, ffn_up_exps=square, ffn_down_exps=square)
    block |= {name.replace(".weight", ".bias"): _zeros(*m.shape[:-1]) for name, m in block.items()}
    block |= _norms(width, "attn_norm", "post_attention_norm") | {"attn_sinks.weight": _zeros(64)}
    tensors = _norms(width, "output_norm")
    # Random layers make all tokens alike, and so send them to the same experts. An embedding
    # that is much louder than the layers keeps them apart.
    tensors["token_embd.weight"] = Random((201_088, width), Kind.Q8_0, gain=30 * width**0.5)
    tensors["output.weight"] = Random((201_088, width), Kind.Q8_0, HEAD_GAIN)
    for number in range(keys["block_count"]):
        tensors |= _in_block(number, block)
    return Shape("gpt-oss", keys, tensors)
