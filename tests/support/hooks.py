"""Reads and changes a `transformers` model's insides with hooks, under glasschat's names."""

import torch

from tests.support import tiny


def _first(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


class Hooked:
    """A change is a function from a value, [position, width], to the one that takes its place."""

    def __init__(self, name):
        self.model = tiny.reference(name)
        body = self.model.base_model
        self.layers = _first(body, "layers", "h")
        self.norm = _first(body, "norm", "ln_f", "embedding_norm")
        self.seen = {}
        self._changes = {}
        self.mixers = [_first(n, "self_attn", "attn", "linear_attn", "conv") for n in self.layers]
        self.outs = [_first(mixer, "o_proj", "out_proj", "c_proj") for mixer in self.mixers]
        for n, layer in enumerate(self.layers):
            self._on_input(self.outs[n], f"{n}.mixed")
            self._on_output(self.outs[n], f"{n}.attention")
            self._on_output(_first(layer, "mlp", "block_sparse_moe", "feed_forward"), f"{n}.mlp")
            self._on_output(layer, f"{n}.residual")
            if hasattr(self.mixers[n], "v_proj"):
                self._on_output(self.mixers[n].v_proj, f"{n}.values")

    def _pass(self, name, value):
        rows = value.reshape(-1, value.shape[-1]).clone()
        self.seen[name] = self._changes.get(name, lambda rows: rows)(rows)
        return self.seen[name].reshape(value.shape)

    def _on_input(self, module, name):
        module.register_forward_pre_hook(lambda _, given: (self._pass(name, given[0]),))

    def _on_output(self, module, name):
        def hook(module, given, output):
            if isinstance(output, tuple):
                return (self._pass(name, output[0]), *output[1:])
            return self._pass(name, output)

        module.register_forward_hook(hook)

    @torch.no_grad()
    def logits(self, ids, changes=(), **options):
        """[position, vocabulary]"""
        self._changes = dict(changes)
        self.seen = {}
        return self.model(torch.tensor([ids]), use_cache=False, **options).logits[0]

    def lead(self, ids, target, against, changes=(), **options):
        logits = self.logits(ids, changes, **options)[-1]
        return (logits[target] - logits[against]).item()

    @torch.no_grad()
    def push(self, written, final, target, against):
        """Of a vector in the stream, with the scale that the final norm gave `final`."""
        if isinstance(self.norm, torch.nn.LayerNorm):
            spread = (final.var(correction=0) + self.norm.eps).sqrt()
            normed = (written - written.mean()) / spread * self.norm.weight
        else:
            gain = self.norm(final) / final
            normed = written * gain
        logits = self.model.lm_head(normed)
        return (logits[target] - logits[against]).item()

    @torch.no_grad()
    def written(self, layer, mixed):
        """What a layer's projection makes of it, without the bias."""
        project = self.outs[layer].forward
        return project(mixed) - project(torch.zeros_like(mixed))


def put(index, values):
    """A change that writes `values`, or their own part, at an index of the rows."""

    def change(rows):
        rows[index] = values[index] if getattr(values, "shape", ()) == rows.shape else values
        return rows

    return change


def head_columns(spec, layer, head):
    width = spec.attention_layers[layer].head_width
    return slice(head * width, (head + 1) * width)
