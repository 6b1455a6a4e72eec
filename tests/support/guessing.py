"""Makes guessing depend on a clock that a test controls."""

from types import SimpleNamespace

from glasschat.engine.guessing import speculator
from glasschat.engine.guessing.draft import Draft
from glasschat.engine.guessing.repeats import Repeats


def clock_by_passes(model, monkeypatch, extra_cost=0.0):
    """Only the main model's passes take time. Returns the list that their spans are added to."""
    spans = []
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    run = model.backend.run

    def timed(work):
        spans.extend(work.spans)
        clock.now += 1 + extra_cost * (len(work.embeddings) - 1)
        return run(work)

    if draft := model.speculator.draft:
        model.speculator = speculator.Speculator(model.tokenizer, Draft(draft.cache, size=0.01))
    monkeypatch.setattr(model.backend, "run", timed)
    monkeypatch.setattr(speculator, "time", clock)
    return spans


def only_the_draft_guesses(monkeypatch):
    monkeypatch.setattr(Repeats, "blend", lambda self, matches, usual: {})
