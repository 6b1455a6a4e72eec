"""The training loop, for any task: gradient, step, and now and then a checkup and a save."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from threading import Event

import torch
from torch.nn.utils import clip_grad_norm_, get_total_norm

from glasschat.engine.backends.eager.backend import open_device
from glasschat.engine.machine import usable_cores
from glasschat.engine.training.reports import Baseline, Checkup, TokenOdds, Update
from glasschat.engine.training.saving import read_run, restore_run, save_run
from glasschat.engine.training.task import Schedule, Task
from glasschat.weights.common.errors import GlasschatError

MAX_GRADIENT_NORM = 1.0


def prepare_device(name: str, threads: int | None) -> torch.device:
    torch.set_num_threads(threads or usable_cores())
    return open_device(name)


def learning_rate(schedule: Schedule, step: int) -> float:
    """It rises in a line, and then falls along a cosine to a tenth."""
    warm_up = min(1, (step + 1) / schedule.warm_up_steps)
    decay = 0.55 + 0.45 * math.cos(math.pi * step / schedule.steps)
    return schedule.learning_rate * warm_up * decay


class Trainer:
    """If the folder holds an earlier part of the same run, it goes on from there."""

    def __init__(self, task: Task, folder: Path) -> None:
        self.task = task
        self.parameters = sum(weight.numel() for weight in task.weights.values())
        self._folder = folder
        self._optimiser = torch.optim.AdamW(
            task.weights.values(),
            betas=(0.9, 0.95),
            weight_decay=task.schedule.weight_decay,
            fused=True,
        )
        saved = read_run(folder, task)
        with torch.no_grad():  # before restoring, so that a resumed run has the same baseline
            self.baseline = Baseline(task.held_out_loss(), task.sample(), self._odds())
        restore_run(saved, task, self._optimiser)
        self.history = saved.history
        self.step = self.history[-1].step if self.history else 0

    def run(self, interrupted: Event) -> Iterator[Update]:
        """Stops after the step during which `interrupted` is set, with all saved."""
        schedule = self.task.schedule
        if self.step >= schedule.steps:
            self._save()  # the result's own files may have been lost since
        odds = self._odds() if self.step else self.baseline.odds
        losses = []
        while self.step < schedule.steps:
            loss, gradient_norms = self._take_step()
            losses.append(loss)
            is_last = self.step == schedule.steps or interrupted.is_set()
            checkup = None
            if is_last or self.step % schedule.checkup_steps == 0:
                checkup = self._check_up(fmean(losses))
                losses.clear()
            if checkup or self.step % schedule.odds_steps == 0:
                odds = self._odds()
            yield Update(self.step, loss, gradient_norms, odds, checkup)
            if checkup and interrupted.is_set():
                return

    def _take_step(self) -> tuple[float, tuple[float, ...]]:
        loss = self.task.backward(self.step)
        gradient_norms = self._gradient_norms()
        total_norm = clip_grad_norm_(self.task.weights.values(), MAX_GRADIENT_NORM)
        if not math.isfinite(loss + total_norm.item()):
            raise GlasschatError(
                "The loss is no longer a number. Start again in a new folder, with a lower "
                "--learning-rate."
            )
        self._optimiser.param_groups[0]["lr"] = learning_rate(self.task.schedule, self.step)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.step += 1
        return loss, gradient_norms

    def _gradient_norms(self) -> tuple[float, ...]:
        by_layer = defaultdict(list)
        for name, weight in self.task.weights.items():
            layer = name.partition(".")[0]
            if layer.isdigit() and weight.grad is not None:
                by_layer[int(layer)].append(weight.grad)
        return tuple(get_total_norm(by_layer[layer]).item() for layer in sorted(by_layer))

    @torch.no_grad()
    def _odds(self) -> tuple[TokenOdds, ...]:
        tokenizer = self.task.tokenizer
        ids, logits = self.task.sentence()
        rows = logits[:, : tokenizer.size].softmax(-1).cpu()
        return tuple(
            TokenOdds(tokenizer.piece(token), row[token].item(), tokenizer.piece(int(row.argmax())))
            for token, row in zip(ids, rows, strict=True)
        )

    @torch.no_grad()
    def _check_up(self, training_loss: float) -> Checkup:
        checkup = Checkup(self.step, training_loss, self.task.held_out_loss(), self.task.sample())
        self.history.append(checkup)
        self._save()
        return checkup

    def _save(self) -> None:
        save_run(self._folder, self.task, self._optimiser, self.history)
