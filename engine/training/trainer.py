"""Learns a vocabulary and a decoder from one text, saving as it goes."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from threading import Event

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.eager.backend import open_device
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.model.decoder import forward
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.recipe import Checkup, Recipe
from glasschat.engine.training.vocabulary import learn_vocabulary
from glasschat.weights import disk_cache
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import describe
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.common.atomic import write_file
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.contents import TextSetup

END = "<|endoftext|>"
STATE_FILE = "training_state.safetensors"
CHECKUP_STEPS = 100
HELD_OUT_EVERY = 20  # of the text's stretches, so that the held-out part is like the rest


class Trainer:
    def __init__(
        self, text: str, folder: Path, recipe: Recipe, device: str, threads: int, report: Reporter
    ):
        torch.set_num_threads(threads)
        self._folder, self._recipe, self._report, self._device = (
            folder,
            recipe,
            report,
            open_device(device),
        )
        self._signature = json.dumps(asdict(recipe) | {"steps": 0, "text": disk_cache.digest(text)})
        resuming = (folder / STATE_FILE).exists()
        if not resuming and folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
            raise UsageError(
                f"{folder} holds other files, which would be overwritten. Choose a new folder."
            )
        report(Progress("Learning a vocabulary", 0, 0))
        chunks = [text[at : at + 50_000] for at in range(0, len(text), 50_000)]
        self._tokenizer_json = learn_vocabulary(chunks, recipe.vocab_size, END).to_str()
        self._tokenizer = Tokenizer(TextSetup(self._tokenizer_json, {}, frozenset(), None, {}))
        ids = torch.cat(
            [
                torch.tensor(self._tokenizer.encode(c, controls=True), dtype=torch.int32)
                for c in chunks
            ]
        )
        if len(ids) < (needed := 2 * (recipe.context + 1)):
            raise UsageError(
                f"The text has {len(ids):,} tokens; training needs {needed:,}. Give more, or "
                "lower --context."
            )
        stretches = ids[: len(ids) - len(ids) % (recipe.context + 1)].view(-1, recipe.context + 1)
        held = torch.arange(len(stretches)) % HELD_OUT_EVERY == 1
        self._held_out, self._training = stretches[held][:64], stretches[~held].flatten()
        self._config = recipe.config(self._tokenizer.size)
        self._spec = describe(Config(self._config))
        self.parameters = self._spec.parameters
        random = torch.Generator().manual_seed(recipe.seed)
        self._weights = {
            name: (
                torch.randn(shape, generator=random) * 0.02
                if len(shape) == 2
                else torch.ones(shape)
            )
            .to(self._device)
            .requires_grad_()
            for name, shape in self._spec.tensor_shapes().items()
            if name != "head.weight"
        }
        self._optimiser = torch.optim.AdamW(
            self._weights.values(), betas=(0.9, 0.95), weight_decay=0.1
        )
        self.step = 0
        self.history: list[Checkup] = []
        if resuming:
            self._restore()

    def _logits(self, ids: Tensor) -> Tensor:
        table, length = self._weights["embedding.weight"], ids.shape[-1]
        work = Pass.stateless(np.empty((length, 0), np.float32))
        ops = TorchOperations(self._spec, self._weights | {"head.weight": table}, work)
        return forward(ops, self._spec, functional.embedding(ids.to(self._device), table))

    def _loss(self, rows: Tensor) -> Tensor:
        targets = rows[:, 1:].flatten().to(self._device, torch.long)
        return functional.cross_entropy(self._logits(rows[:, :-1]).flatten(0, 1), targets)

    def run(self, interrupted: Event) -> Iterator[Checkup]:
        """Stops after the step during which `interrupted` is set, with all saved."""
        recipe, losses = self._recipe, []
        if self.step >= recipe.steps:
            self._save()  # the model's own files may have been lost since
        windows = self._training.unfold(0, recipe.context + 1, 1)
        while self.step < recipe.steps and not interrupted.is_set():
            # The batch follows from the step alone, so a resumed run is the same run.
            random = torch.Generator().manual_seed(recipe.seed * 10**7 + self.step)
            loss = self._loss(
                windows[torch.randint(len(windows), (recipe.batch,), generator=random)]
            )
            if not loss.isfinite():
                raise GlasschatError(
                    "The loss is no longer a number. Start again with a lower --learning-rate."
                )
            warm_up, decay = (
                min(1, (self.step + 1) / 50),
                0.55 + 0.45 * math.cos(math.pi * self.step / recipe.steps),
            )
            self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * warm_up * decay
            self._optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._weights.values(), 1)
            self._optimiser.step()
            self.step += 1
            losses.append(loss.item())
            self._report(Progress("Training", self.step, recipe.steps))
            if self.step % CHECKUP_STEPS == 0 or self.step == recipe.steps or interrupted.is_set():
                self.history.append(self._check_up(sum(losses) / len(losses)))
                losses.clear()
                self._save()
                yield self.history[-1]

    @torch.no_grad()
    def _check_up(self, training_loss: float) -> Checkup:
        ids, random = self._held_out[0, :4], torch.Generator().manual_seed(0)
        for _ in range(40):
            odds = (self._logits(ids[-self._recipe.context :])[-1].cpu() / 0.7).softmax(0)
            ids = torch.cat([ids, torch.multinomial(odds, 1, generator=random)])
        sample = self._tokenizer.decode(ids.tolist()).replace(END, "")
        return Checkup(self.step, training_loss, self._loss(self._held_out).item(), sample)

    def _save(self) -> None:
        state = {name: weight.detach().cpu() for name, weight in self._weights.items()}
        published = {}
        for name, weight in state.items():
            sources = FAMILIES["llama"].naming.source_names(name)
            for source, part in zip(sources, weight.chunk(len(sources)), strict=True):
                published[f"model.{source}"] = part.clone()
        for name, weight in self._weights.items():
            state |= {
                f"{name}/{key}": value.cpu() for key, value in self._optimiser.state[weight].items()
            }
        notes = {"signature": self._signature, "history": json.dumps(self.history)}
        tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
        files = {
            STATE_FILE: save(state, notes),  # first: it marks the folder as ours
            "config.json": json.dumps(self._config, indent=2).encode(),
            "tokenizer.json": self._tokenizer_json.encode(),
            "tokenizer_config.json": json.dumps(tokenizer_config, indent=2).encode(),
            "model.safetensors": save(published, {"format": "pt"}),
        }
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_file(self._folder / name, content, overwrite=True)

    def _restore(self) -> None:
        path = self._folder / STATE_FILE
        try:
            with safe_open(path, "pt") as file:
                notes, state = file.metadata(), file.get_tensors()
        except SafetensorError as error:
            raise GlasschatError(f"{path} is damaged. Train into a new folder.") from error
        if notes.get("signature") != self._signature:
            raise UsageError(
                f"{self._folder} was trained on another text or with other settings. "
                "Use the same ones to resume, or choose a new folder."
            )
        self.history = [Checkup(*entry) for entry in json.loads(notes["history"])]
        self.step = self.history[-1].step
        for name, weight in self._weights.items():
            weight.data.copy_(state[name])
            moments = {
                key: state[f"{name}/{key}"].to(self._device) for key in ("exp_avg", "exp_avg_sq")
            }
            self._optimiser.state[weight] = moments | {"step": state[f"{name}/step"]}
