"""What the walk's stops say and draw."""

import math
import re

import pytest

from glasschat.engine import Inspector, load
from glasschat.engine.service.requests import Demonstrate
from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.walk.journey import Journey
from glasschat.tui.drawing.walk.page import stop_lines
from glasschat.tui.drawing.walk.stops import STOPS
from glasschat.tui.text import quoted_token
from tests.support import tiny
from tests.support.app import running
from tests.support.engine import InProcessEngine

NAMES = [stop.name for stop in STOPS]
SMALL = Canvas(77, 19, Palette(colour=False))  # what 80×24 leaves
LARGE = Canvas(137, 36, Palette(dark=False))


def journeys(model, prompt, layer=0):
    """By the name of the stop."""
    inspector = Inspector(model, prompt)
    tokens = [Token(token, model.tokenizer.piece(token)) for token in inspector.ids]
    walk = inspector.walk(f"{layer}.1")
    journey = Journey(walk, model.info.spec, tokens, len(tokens) - 1, layer, 1, None)
    return {
        stop.name: journey._replace(demonstration=stop.topic and inspector.demonstrate(stop.topic))
        for stop in STOPS
    }


def page(journeys, name, canvas=SMALL):
    return [line.plain for line in stop_lines(journeys[name], NAMES.index(name), canvas)]


def told(journeys, name):
    return " ".join(" ".join(page(journeys, name)).split())


@pytest.mark.parametrize(
    ("variant", "length", "layer", "claims"),
    [
        ("granite4", 7, 0, {"the scale": "of its own, 0.4", "causal mask": "21 of 49 scores"}),
        ("granite4", 1, 3, {"causal mask": "nothing to strike", "word order": "two different"}),
        ("gpt2", 150, 0, {"the scale": "So does this one", "position": "at position 149"}),
        ("gemma2", 40, 0, {"one score": "capped at 2", "causal mask": "the last 20 tokens"}),
        ("gpt-oss", 40, 1, {"softmax": "the sink", "the model": "3 of 7"}),
        ("neox", 3, 0, {"the model": "side by side", "feed-forward": "Beside attention"}),
        ("smollm3", 7, 1, {"position": "no positions at all"}),
        ("lfm2", 7, 0, {"softmax": "no attention map", "word order": "are skipped"}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_every_stop_fits_and_tells_of_its_model(checkpoints, variant, length, layer, claims):
    model = load(checkpoints(variant), backend="torch", context=160)
    found = journeys(model, tiny.random_ids(length), layer)
    for name, claim in claims.items():
        assert claim in told(found, name)
    for canvas in (SMALL, LARGE):
        for number, name in enumerate(NAMES):
            lines = stop_lines(found[name], number, canvas)
            assert len(lines) <= canvas.height, name
            assert max(line.cell_len for line in lines) <= canvas.width, name
    for name in (NAMES[0], NAMES[-1]):  # the tour's hints take a row there
        assert len(page(found, name, SMALL.sized(height=18))) <= 18
    for name in NAMES:
        assert page(found, name, Canvas(17, 1, Palette()))


def test_the_sums_on_the_page_can_be_checked_by_hand(model):
    found = journeys(model, "the cat sat on the blue table")
    walk = found["softmax"].walk
    total, scale, score = re.search(
        r"q·k, is (\S+)\. Times the scale, (\S+), the score is (\S+)\.", told(found, "one score")
    ).groups()
    assert float(total) * float(scale) == pytest.approx(float(score), abs=0.02)
    assert score == f"{walk.scores[walk.arithmetic.source]:.2f}"
    rows = re.findall(r"(\S+) (\S+) ÷ (\S+) = (\S+)%", told(found, "softmax"))
    assert len(rows) == len(walk.scores)
    for (score, power, total, share), weight in zip(rows, walk.weights, strict=True):
        assert math.exp(float(score)) == pytest.approx(float(power), rel=0.01, abs=1e-3)
        assert float(power) / float(total) == pytest.approx(weight, abs=1e-3)
        assert share == f"{100 * weight:.1f}"
    assert told(found, "causal mask").count("✕") == 21 + 1


def test_the_diagram_marks_where_we_are_without_colour(model):
    found = journeys(model, "the cat sat")
    for name, block in (("tokens", "tokens"), ("softmax", "attention"), ("logits", "logits")):
        assert re.findall(r"\[(.*?)]", page(found, name)[1]) == [block]
        assert re.findall(r"┃ *(\S+) *┠", "\n".join(page(found, name, LARGE))) == [block]


def test_the_command_gives_the_worked_score(cli, folder):
    lines = cli("inspect", "walk", "the cat sat", "--head", "1.2", "--json", "-m", folder).lines
    attention, work, end = lines[-3:]
    assert (attention["type"], work["type"], end["type"]) == ("attention", "arithmetic", "end")
    assert sum(work["products"]) / 12**0.5 == pytest.approx(attention["scores"][1], abs=1e-4)


async def test_the_tour_ends_at_the_favourite_and_measures_only_at_those_stops(folder, model):
    flags = {"temperature": 100, "preset": "unfiltered", "seed": 1}
    tour = {"tour": "the blue table"}
    async with running(folder, launch=tour, engine=InProcessEngine, **flags) as app:
        await app.sees("We follow")
        assert "followed by" not in app.text
        stream, topics = app.engine.client.stream, []

        def recording(request, *others):
            topics.extend([request.topic] if isinstance(request, Demonstrate) else [])
            return stream(request, *others)

        app.engine.client.stream = recording
        inspector = app.app.screen
        inspector.action_stop(NAMES.index("next token"))
        best = model.generate("the blue table").peek().top[0]
        await app.sees(f"Take the favourite, {quoted_token(best.piece)}")
        assert topics == ["continuation"]
        await app.press("space")
        await app.sees("4 tokens took")
        await app.press("l")
        await app.sees("‹layer 1›")
        assert topics == ["continuation", "all at once"]
