"""Patching and ablation: change one thing at a time, and see what becomes of a token's lead."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.editing import Site, site_of, stream_after
from glasschat.engine.inspection.maps import MOST_SWEPT, PLACES, SWEEPING, Method, Over, Sweep
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.targets import best_other, pair_of
from glasschat.engine.inspection.trials import MOST_AT_ONCE, Trial, TrialRunner, read_taps
from glasschat.engine.parts import BLOCKS, Part
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats

type Cell = tuple[int, ...]
LEAST_GAP = 1e-3  # logits; a share of less would be mostly rounding
SWEPT_OVER = {"patch": PLACES, "zero": PLACES, "mean": PLACES, "hide": ("tokens",)}


def _check(model: Model, method: Method, over: Over, positions: range) -> None:
    if over not in SWEPT_OVER.get(method, ()):
        raise UsageError(
            f"There is no {method!r:.20} sweep over {over!r:.20}. Patch, zero or take the mean of "
            "heads, blocks or residual; or hide tokens."
        )
    if over in ("heads", "tokens") and not model.checkpoint.spec.attention_layers:
        raise UsageError("All of this model's layers are recurrent. Sweep over blocks instead.")
    if not positions.stop:
        raise UsageError("No token comes before this one, so none can be hidden. Give more text.")
    if not 1 <= len(positions) <= MOST_SWEPT:
        raise UsageError(
            f"A sweep changes from 1 to {MOST_SWEPT:,} tokens, and this one would change "
            f"{len(positions):,}. Give --last with the number to change."
        )


def _check_corrupt(clean: list[int], corrupt: list[int]) -> None:
    if len(clean) != len(corrupt):
        raise UsageError(
            f"The text has {len(clean):,} tokens and the corrupt one {len(corrupt):,}, but "
            "patching goes position by position. Reword one until they match; `glasschat "
            "tokenize` shows the tokens."
        )
    if clean == corrupt:
        raise UsageError("The two texts are the same, so there is nothing to patch. Change a word.")


def _sites(spec: ModelSpec, over: Over, positions: range) -> dict[Cell, Site]:
    """The cheapest first: the last layer, and in it the last position."""
    layers = reversed(range(len(spec.layers)))
    if over == "heads":
        mixers = reversed(spec.attention_layers.items())
        return {(n, h): site_of(Part(n, h), spec) for n, m in mixers for h in range(m.heads)}
    if over == "blocks":
        return {(n, k): site_of(Part(n, b), spec) for n in layers for k, b in enumerate(BLOCKS)}
    if over == "residual":
        columns = range(len(positions))[::-1]
        return {(n, column): stream_after(n, spec) for n in layers for column in columns}
    return {}


class Sweeper:
    """`run` may be left at any time, and goes on from there when it is called again."""

    def __init__(
        self,
        model: Model,
        subject: Subject,
        method: Method,
        over: Over,
        last: int | None = None,
        corrupt: list[int] | None = None,
        report: Reporter = ignore_progress,
    ) -> None:
        ids = model.checked(list(subject.ids))
        spec = model.checkpoint.spec
        end = len(ids) - 1 if over == "tokens" else len(ids)  # none is hidden from itself
        self._positions = positions = range(0 if last is None else max(0, end - last), end)
        _check(model, method, over, positions)
        self._method = method
        self._over = over
        self._sites = _sites(spec, over, positions)
        self._cells = list(self._sites) or [(n,) for n in reversed(range(len(positions)))]
        taps = {site.tap for site in self._sites.values()}
        layers = {site.layer for site in self._sites.values()}
        first = positions.start
        self._same = 0  # how many first tokens no change can touch
        if corrupt is None:
            self._trials = TrialRunner(model.cache, ids, first, layers, taps, report)
            self._clean = self._trials.unchanged
        else:
            _check_corrupt(ids, corrupt)
            self._same = common_prefix(ids, corrupt)
            self._clean = read_taps(model.cache, ids, first, taps, report)
            self._trials = TrialRunner(model.cache.fork(), corrupt, first, layers, set(), report)
        self._sweep = self._empty_sweep(model, subject)

    def _empty_sweep(self, model: Model, subject: Subject) -> Sweep:
        tokenizer = model.tokenizer
        clean = whole_pool(self._clean[LOGITS][0], tokenizer)
        start = whole_pool(self._trials.unchanged[LOGITS][0], tokenizer)
        target = best_other(clean, subject.against) if subject.target is None else subject.target
        against = best_other(start, target) if subject.against is None else subject.against
        pair = pair_of(clean, tokenizer, target, against, rival=True)
        self._target = target
        self._against = against
        lead = self._lead(clean.scores)
        corrupt_lead = self._lead(start.scores) if self._method == "patch" else None
        if corrupt_lead is not None and abs(lead - corrupt_lead) < LEAST_GAP:
            raise UsageError(
                "The target leads by as much in both texts, so there is nothing to recover. "
                "Change a word that matters to it, or choose other tokens."
            )
        shape = tuple(np.max(self._cells, axis=0) + 1)
        if self._over == "heads":
            shape = len(model.checkpoint.spec.layers), shape[1]
        values = np.full(shape, np.nan, np.float32)
        facts = self._method, self._over, pair, self._positions
        return Sweep(*facts, values, lead, corrupt_lead, 0, len(self._cells))

    def _lead(self, logits: Floats) -> float:
        return float(logits[self._target] - logits[self._against])

    def _value(self, logits: Floats) -> float:
        sweep = self._sweep
        if sweep.corrupt_lead is None:
            return self._lead(logits) - sweep.lead
        return (self._lead(logits) - sweep.corrupt_lead) / (sweep.lead - sweep.corrupt_lead)

    def _trial(self, cell: Cell) -> Trial | None:
        """None where the patch would put back the very same numbers."""
        first = self._positions.start
        if self._over == "tokens":
            return Trial(0, first + cell[0] + 1, hidden=[first + cell[0]])
        site = self._sites[cell]
        places = self._positions
        if self._over == "residual":
            places = places[cell[1] : cell[1] + 1]
        if not (places := range(max(places.start, self._same), places.stop)):
            return None
        clean = self._clean[site.tap]
        if self._method == "patch":
            values = clean[places.start - first : places.stop - first]
        elif self._method == "mean":
            # A text's first token has huge values whatever it is, which would swamp the mean.
            values = (clean[1:] if first == 0 and len(clean) > 1 else clean).mean(0)
        else:
            values = np.zeros(site.width, np.float32)
        return Trial(site.layer, places.start, [site.replaced(values, places)])

    def _next_wave(self) -> dict[Cell, Trial | None]:
        """Cells of one layer, which can share their passes."""
        done = self._sweep.done
        cells = self._cells[done : done + MOST_AT_ONCE]
        wave: dict[Cell, Trial | None] = {}
        for cell in takewhile(lambda cell: cell[:-1] == cells[0][:-1], cells):
            trial = wave[cell] = self._trial(cell)
            if trial and len(wave) >= self._trials.at_once(trial):
                break
        return wave

    def run(self, report: Reporter = ignore_progress) -> Iterator[Sweep]:
        """The map as it stands, and again each time that more of it is known."""
        yield self._sweep
        while (sweep := self._sweep).done < sweep.total:
            wave = self._next_wave()
            values = sweep.values.copy()
            for cell in wave:
                values[cell] = 0
            if trials := {cell: trial for cell, trial in wave.items() if trial}:
                tell = partial(report, Progress(SWEEPING, sweep.done, sweep.total))
                results = self._trials.run(list(trials.values()), tell)
                for cell, logits in zip(trials, results, strict=True):
                    values[cell] = self._value(logits)
            self._sweep = replace(sweep, values=values, done=sweep.done + len(wave))
            yield self._sweep
