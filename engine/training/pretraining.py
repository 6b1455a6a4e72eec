"""Learns a vocabulary and a decoder from one text."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.model.decoder import forward
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.memory import check_fits, pretraining_bytes
from glasschat.engine.training.recipe import Recipe
from glasschat.engine.training.reports import Showcase
from glasschat.engine.training.saving import json_file
from glasschat.engine.training.task import SENTENCE_TOKENS, Schedule
from glasschat.engine.training.vocabulary import learn_vocabulary
from glasschat.weights import disk_cache
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import describe
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.contents import TextSetup

END = "<|endoftext|>"
CHUNK_CHARACTERS = 50_000
HELD_OUT_EVERY = 20  # of the text's stretches, so that the held-out part is like the rest
MOST_HELD_OUT = 64
PROMPT_TOKENS = 4
SAMPLE_TOKENS = 40
SAMPLE_TEMPERATURE = 0.7


class Pretraining:
    def __init__(self, text: str, recipe: Recipe, device: torch.device, report: Reporter) -> None:
        self._recipe = recipe
        self._device = device
        self.signature = json.dumps(asdict(recipe) | {"steps": 0, "text": disk_cache.digest(text)})
        self.schedule = Schedule(
            recipe.steps,
            recipe.learning_rate,
            warm_up_steps=50,
            weight_decay=0.1,
            checkup_steps=100,
            odds_steps=10,
        )
        report(Progress("Learning a vocabulary", 0, 0))
        chunks = [text[at : at + CHUNK_CHARACTERS] for at in range(0, len(text), CHUNK_CHARACTERS)]
        self._tokenizer_json = learn_vocabulary(chunks, recipe.vocab_size, END).to_str()
        self.tokenizer = Tokenizer(TextSetup(self._tokenizer_json, {}, frozenset(), None, {}))
        self._windows, self._held_out = self._split(chunks)
        self._shown = self._held_out_sentence()
        self.showcase = Showcase(
            self._text(self._shown[:PROMPT_TOKENS]),
            self._text(self._shown[PROMPT_TOKENS:]),
            held_out=True,
            in_sample=True,
        )
        self._config = recipe.config(self.tokenizer.size)
        self._spec = describe(Config(self._config))
        if device.type == "cpu":
            needed = pretraining_bytes(self._spec, recipe.batch * recipe.context)
            check_fits(needed, "Training", "lower --batch, --context, --width or --layers")
        self.weights = self._initial_weights()

    def _split(self, chunks: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Every window of the text that is trained on, and the stretches that are held out."""
        length = self._recipe.context + 1
        encoded = (self.tokenizer.encode(chunk, controls=True) for chunk in chunks)
        parts = [torch.tensor(ids, dtype=torch.int32) for ids in encoded]
        if (count := sum(map(len, parts))) < 2 * length:
            raise UsageError(
                f"The text has {count:,} tokens; training needs {2 * length:,}. Give more, or "
                "lower --context."
            )
        stretches = torch.cat(parts).unfold(0, length, length)
        held = torch.arange(len(stretches)) % HELD_OUT_EVERY == 1
        return stretches[~held].flatten().unfold(0, length, 1), stretches[held][:MOST_HELD_OUT]

    def _held_out_sentence(self) -> Tensor:
        """One that begins with a capital after a full stop, or else the first tokens."""
        length = min(PROMPT_TOKENS + SENTENCE_TOKENS, self._held_out.shape[1])
        for row in self._held_out:
            for start in range(1, len(row) - length + 1):
                shown: Tensor = row[start : start + length]
                after_stop = self._text(row[start - 1 : start]).endswith(".")
                if after_stop and self._text(shown).lstrip()[:1].isupper():
                    return shown
        return self._held_out[0, :length]

    def _initial_weights(self) -> dict[str, Tensor]:
        random = torch.Generator().manual_seed(self._recipe.seed)
        shapes = self._spec.tensor_shapes()
        del shapes["head.weight"]  # it is the embedding
        weights = {}
        for name, shape in shapes.items():
            is_norm = len(shape) == 1
            weight = torch.ones(shape) if is_norm else torch.randn(shape, generator=random) * 0.02
            weights[name] = weight.to(self._device).requires_grad_()
        return weights

    def _text(self, ids: Tensor) -> str:
        return self.tokenizer.decode(ids.tolist()).replace(END, "")

    def _logits(self, ids: Tensor) -> Tensor:
        table = self.weights["embedding.weight"]
        work = Pass.stateless(np.empty((ids.shape[-1], 0), np.float32))
        ops = TorchOperations(self._spec, self.weights | {"head.weight": table}, work)
        return forward(ops, self._spec, functional.embedding(ids.to(self._device), table))

    def _loss(self, rows: Tensor) -> Tensor:
        targets = rows[:, 1:].flatten().to(self._device, torch.long)
        return functional.cross_entropy(self._logits(rows[:, :-1]).flatten(0, 1), targets)

    def backward(self, step: int) -> float:
        random = torch.Generator().manual_seed(self._recipe.seed * 10**7 + step)
        chosen = torch.randint(len(self._windows), (self._recipe.batch,), generator=random)
        loss = self._loss(self._windows[chosen])
        loss.backward()
        return loss.item()

    def held_out_loss(self) -> float:
        batches = self._held_out.split(self._recipe.batch)
        return sum(self._loss(rows).item() * len(rows) for rows in batches) / len(self._held_out)

    def sample(self) -> str:
        ids = self._shown[:PROMPT_TOKENS]
        random = torch.Generator().manual_seed(0)
        for _ in range(SAMPLE_TOKENS):
            logits = self._logits(ids[-self._recipe.context :])[-1].cpu()
            odds = (logits / SAMPLE_TEMPERATURE).softmax(0)
            ids = torch.cat([ids, torch.multinomial(odds, 1, generator=random)])
        return self._text(ids)

    def sentence(self) -> tuple[Sequence[int], Tensor]:
        logits = self._logits(self._shown[:-1])
        return self._shown[PROMPT_TOKENS:].tolist(), logits[PROMPT_TOKENS - 1 :]

    def files(self) -> dict[str, bytes]:
        published = {}
        for name, weight in self.weights.items():
            sources = FAMILIES["llama"].naming.source_names(name)
            for source, part in zip(sources, weight.chunk(len(sources)), strict=True):
                published[f"model.{source}"] = part.detach().cpu().clone()
        tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
        return {
            "config.json": json_file(self._config),
            "tokenizer.json": self._tokenizer_json.encode(),
            "tokenizer_config.json": json_file(tokenizer_config),
            "model.safetensors": save(published, {"format": "pt"}),
        }
