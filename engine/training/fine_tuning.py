"""Teaches a trained model from chats or text, by way of a LoRA adapter."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from glasschat.engine.training.adapted_model import PASS_TOKENS, AdaptedModel
from glasschat.engine.training.base_model import open_base, weights_digest
from glasschat.engine.training.data import Record
from glasschat.engine.training.dataset import Dataset
from glasschat.engine.training.examples import ExampleMaker
from glasschat.engine.training.lora import Lora
from glasschat.engine.training.memory import check_fits, tuning_bytes
from glasschat.engine.training.peft_folder import peft_files
from glasschat.engine.training.recipe import AdapterRecipe
from glasschat.engine.training.reports import Showcase
from glasschat.engine.training.task import SENTENCE_TOKENS, Schedule
from glasschat.weights import disk_cache
from glasschat.weights.common.progress import Reporter
from glasschat.weights.formats.layout import TEMPLATE_FILES

EPOCHS = 3
FEWEST_STEPS = 60
MOST_STEPS = 1000
PROMPT_TOKENS = 16  # of a text; a chat's prompt is all that comes before its reply
SAMPLE_TOKENS = 32


class FineTuning:
    def __init__(
        self,
        records: Sequence[Record],
        model: str,
        recipe: AdapterRecipe,
        device: torch.device,
        report: Reporter,
        chat_template: Path | None = None,
    ) -> None:
        self.base, self.tokenizer = open_base(model, chat_template, device, report)
        self._own_template = self.base.text.chat_template if chat_template else None
        maker = ExampleMaker(self.base, self.tokenizer, recipe.context)
        self.dataset = Dataset(records, maker, recipe.seed, report)
        self.batch = min(recipe.batch, len(self.dataset.training))
        if device.type == "cpu":
            self._check_memory(recipe.rank)
        self.schedule = self._plan(recipe)
        self.signature = self._sign(records, recipe)
        self._choose_showcase()
        self.lora = Lora(self.base.spec, recipe.rank, recipe.seed, device)
        self.weights = self.lora.weights
        self.model = AdaptedModel(self.base, self.lora, device, report)

    def _check_memory(self, rank: int) -> None:
        longest = max(len(example.ids) for example in self.dataset.training)
        tokens = max(longest, min(PASS_TOKENS, self.batch * longest))
        check_fits(
            tuning_bytes(self.base, rank, tokens, longest),
            f"Fine-tuning {self.base.name} on examples of up to {longest:,} tokens",
            "lower --context, --batch or --rank, or choose a smaller model",
        )

    def _plan(self, recipe: AdapterRecipe) -> Schedule:
        for_epochs = math.ceil(EPOCHS * len(self.dataset.training) / self.batch)
        return Schedule(
            recipe.steps or min(max(for_epochs, FEWEST_STEPS), MOST_STEPS),
            recipe.learning_rate,
            warm_up_steps=5,
            weight_decay=0.0,
            checkup_steps=20,
            odds_steps=5,
        )

    def _sign(self, records: Sequence[Record], recipe: AdapterRecipe) -> str:
        """By the words and not their ids, since a template may write today's date."""
        contents = (json.dumps(record.content) for record in records)
        data = disk_cache.digest(self.base.text.chat_template or "", *contents)
        inputs = {"steps": 0, "data": data, "base": weights_digest(self.base)}
        return json.dumps(asdict(recipe) | inputs)

    def _choose_showcase(self) -> None:
        """A chat if there is one, with a short prompt, since it is read again and again."""
        held_out = self.dataset.held_out
        example = min(
            held_out or self.dataset.training,
            key=lambda e: (e.question is None, e.first_run.start, -len(e.ids)),
        )
        start = example.first_run.start
        stop = example.first_run.stop
        if example.question is None:
            start = max(start, min(PROMPT_TOKENS, stop // 2))
        self._prompt: list[int] = example.ids[:start].tolist()
        self._expected: list[int] = example.ids[start:stop][:SAMPLE_TOKENS].tolist()
        prompt = example.question or self._words(self._prompt)
        self.showcase = Showcase(prompt, self._words(self._expected), bool(held_out))

    def _words(self, ids: Sequence[int]) -> str:
        unspoken = self.tokenizer.end_ids.union(self.tokenizer.opening)
        return self.tokenizer.decode([token for token in ids if token not in unspoken])

    def backward(self, step: int) -> float:
        return self.model.loss(self.dataset.batch(step, self.batch))

    def held_out_loss(self) -> float | None:
        return self.model.loss(self.dataset.held_out) if self.dataset.held_out else None

    def sample(self) -> str:
        return self._words(self.model.continuation(self._prompt, SAMPLE_TOKENS, self.tokenizer))

    def sentence(self) -> tuple[Sequence[int], Tensor]:
        ids = self._expected[:SENTENCE_TOKENS]
        return ids, self.model.logits(self._prompt + ids[:-1], len(ids))

    def files(self) -> dict[str, bytes]:
        files = peft_files(self.lora, self.base)
        if self._own_template:
            files[TEMPLATE_FILES[0]] = self._own_template.encode()
        return files
