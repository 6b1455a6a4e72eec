"""Runs TransformerLens in its own environment: a line of JSON in, and a line of JSON out."""

import json
import sys
import time
from contextlib import redirect_stdout

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge


def by_layer(model, corrupt, cache, leads) -> torch.Tensor:
    """As a careful user would write it: all of a layer's heads in one batch."""
    heads = torch.arange(model.cfg.n_heads)

    def patch(z, hook):
        z[heads, :, heads] = cache[hook.name][0].transpose(0, 1)
        return z

    batch = corrupt.expand(len(heads), -1)
    names = (f"blocks.{layer}.attn.hook_z" for layer in range(model.cfg.n_layers))
    return torch.stack([leads(model.run_with_hooks(batch, fwd_hooks=[(n, patch)])) for n in names])


def sweep(model, clean, corrupt, target, against, batched) -> list[list[float]]:
    def leads(logits):
        return logits[:, -1, target] - logits[:, -1, against]

    clean, corrupt = torch.tensor([clean]), torch.tensor([corrupt])
    logits, cache = model.run_with_cache(clean)
    start = leads(model(corrupt))
    if batched:
        patched = by_layer(model, corrupt, cache, leads)
    else:
        patched = patching.get_act_patch_attn_head_out_all_pos(
            model, corrupt, cache, lambda logits: leads(logits)[0]
        )
    return ((patched - start) / (leads(logits) - start)).tolist()


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    torch.set_grad_enabled(False)
    with redirect_stdout(sys.stderr):
        model = TransformerBridge.boot_transformers(sys.argv[1], device="cpu")
    for line in sys.stdin:
        started = time.perf_counter()
        with redirect_stdout(sys.stderr):
            recovered = sweep(model, **json.loads(line))
        print(json.dumps([time.perf_counter() - started, recovered]), flush=True)
