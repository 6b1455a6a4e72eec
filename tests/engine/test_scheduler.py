"""Many jobs on one model, round by round: no clock and no thread."""

import random
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import Sampling, load
from glasschat.engine.generation.context import WindowExceededError
from glasschat.engine.serving.jobs import Job, Order, Started, Written
from glasschat.engine.serving.scheduler import Scheduler, prompt_shares

PLENTY = 1 << 40


@pytest.fixture(scope="module")
def models(checkpoints):
    return cache(lambda variant, backend="cpu": load(checkpoints(variant), backend=backend))


def ids(count, seed=0):
    return random.Random(seed).choices(range(3, 400), k=count)


class Client:
    def __init__(self, scheduler, prompt, samples=1, scores=False, **settings):
        self.prompt = prompt
        self.sampling = Sampling(**{"seed": 5, "max_tokens": 12, "ban": "#2", "top": 3} | settings)
        self.events = []
        self.job = Job(Order([prompt], self.sampling, samples, None, scores), self.events.append)
        scheduler.add(self.job)

    def steps(self, choice=0):
        return [e.step for e in self.events if isinstance(e, Written) and e.choice == choice]

    @property
    def started(self):
        return [event for event in self.events if isinstance(event, Started)]

    def alone(self, model, choice=0):
        seed = self.sampling.seed + choice
        return list(model.generate(self.prompt, self.sampling, seed=seed, cache=model.new_cache()))


def finish(scheduler):
    for _ in range(5000):
        if not scheduler.busy:
            return
        scheduler.run_round()
    pytest.fail("the scheduler is stuck")


@pytest.fixture
def passes(model, monkeypatch):
    """For each pass, how many tokens each of its segments had."""
    seen = []
    run = model.runner.run

    def watched(segments, *others):
        seen.append([len(segment.ids) for segment in segments])
        return run(segments, *others)

    monkeypatch.setattr(model.runner, "run", watched)
    monkeypatch.setattr(model, "speculator", None)
    return seen


@pytest.mark.parametrize("variant", ["llama", "mixtral", "qwen3.5", "lfm2", "phi3"])
@pytest.mark.parametrize("places", [1000, 3], ids=["roomy", "tight"])
def test_a_reply_is_the_same_bits_alone_or_in_a_crowd(models, variant, places):
    model = models(variant)
    probe = Scheduler(model, PLENTY)
    Client(probe, ids(150))
    probe.run_round()
    scheduler = Scheduler(model, places * probe.cache_bytes)
    chance = random.Random(1)
    clients = []
    for n in range(14):
        prompt = ids(chance.choice([0, 20, 140])) + ids(chance.choice([1, 40]), n % 5 + 1)
        settings = {"seed": n, "max_tokens": chance.choice([3, 40]), "stop": ["a~", "e~"]}
        clients.append(Client(scheduler, prompt, chance.choice([1, 1, 3]), **settings))
        for _ in range(chance.choice([0, 1, 9])):
            scheduler.run_round()
            assert scheduler.cache_bytes <= places * probe.cache_bytes * 1.01
        if n % 4 == 3:
            clients.pop(chance.randrange(len(clients))).job.cancelled = True
    finish(scheduler)
    for client in clients:
        for choice in range(client.job.order.samples):
            assert client.steps(choice) == client.alone(model, choice)


def test_a_reply_that_loses_its_cache_goes_on_the_same(model, passes):
    probe = Scheduler(model, PLENTY)
    Client(probe, ids(30))
    probe.run_round()
    scheduler = Scheduler(model, 2 * probe.cache_bytes)
    clients = [Client(scheduler, ids(10, n), max_tokens=60) for n in range(2)]
    passes.clear()
    finish(scheduler)
    assert [1, 1] in passes
    assert max(map(max, passes)) > 25  # the newer read its prompt and its reply again
    assert [client.steps() for client in clients] == [client.alone(model) for client in clients]


def test_torch_batches_too(models):
    model = models("llama", "torch")
    scheduler = Scheduler(model, PLENTY)
    clients = [Client(scheduler, ids(30) + ids(n, n), temperature=0) for n in (1, 9, 300)]
    finish(scheduler)
    for client in clients:
        expected = [step.logprob for step in client.alone(model)]
        assert [step.logprob for step in client.steps()] == pytest.approx(expected, abs=1e-3)


def test_a_long_prompt_stalls_neither_a_reply_nor_a_short_prompt(model, passes):
    scheduler = Scheduler(model, PLENTY)
    writing = Client(scheduler, ids(5), max_tokens=99)
    scheduler.run_round()
    long = Client(scheduler, ids(900, 1))
    scheduler.run_round()
    short = Client(scheduler, ids(10, 2))
    for _ in range(8):
        scheduler.run_round()
    assert (len(writing.steps()), len(short.steps()), long.steps()) == (10, 8, [])
    assert max(map(sum, passes)) <= 2 + model.backend.batch // 3


@given(st.lists(st.integers(2, 200), min_size=1, max_size=9), st.integers(1, 96))
def test_prompts_fill_a_pass_and_the_oldest_never_starves(lengths, room):
    shares = prompt_shares(lengths, room)
    assert sum(shares) == min(room, sum(lengths))
    assert all(0 <= share <= length for share, length in zip(shares, lengths, strict=True))
    assert shares[0] >= min(lengths[0], room / 2)


def test_a_shared_prefix_is_computed_once(model, passes):
    scheduler = Scheduler(model, PLENTY)
    clients = [Client(scheduler, ids(300) + [n + 3] * 4, 2, max_tokens=1) for n in range(3)]
    finish(scheduler)
    assert sum(map(sum, passes)) == 300 + 3 * 4
    assert [client.started[0].cached_tokens for client in clients] == [0, 300, 300]
    again = Client(scheduler, clients[1].prompt + ids(7, 3), max_tokens=1)
    finish(scheduler)
    assert (again.started[0].cached_tokens, passes[-1]) == (304, [7])


def test_a_cancelled_job_is_out_of_the_next_pass_and_one_job_takes_half_the_places(model, passes):
    scheduler = Scheduler(model, PLENTY)
    crowds = [Client(scheduler, ids(4, n), 100, max_tokens=50) for n in range(2)]
    late = Client(scheduler, ids(4, 2))
    for _ in range(5):
        scheduler.run_round()
    assert (len(passes[-1]), late.steps()) == (64, [])
    crowds[0].job.cancelled = True
    scheduler.run_round()
    assert (len(passes[-1]), len(late.steps())) == (33, 1)


@pytest.mark.parametrize("variant", ["llama", "qwen3.5"])
def test_a_prompt_is_scored_as_score_does_even_if_it_is_cached(models, variant):
    model = models(variant)
    scheduler = Scheduler(model, PLENTY)
    Client(scheduler, ids(250))
    clients = [Client(scheduler, ids(count), scores=True) for count in (250, 1, 97)]
    finish(scheduler)
    for client in clients:
        first, *rest = client.started[0].scores
        assert first.id == client.prompt[0]
        expected = [(step.chosen, step.top) for step in model.score(client.prompt, top=3)]
        assert [(step.chosen, step.top) for step in rest] == expected
        assert client.steps() == client.alone(model)


def test_many_prompts_are_checked_between_passes(model):
    scheduler = Scheduler(model, PLENTY)
    writing = Client(scheduler, ids(5), max_tokens=99)
    events = []
    prompts = [*[ids(1000)] * 30, ids(1024)]
    scheduler.add(Job(Order(prompts, writing.sampling), events.append))
    while not events:
        scheduler.run_round()
    assert (type(events[0]), len(writing.steps())) == (WindowExceededError, 4)


def test_an_error_ends_only_its_own_job(model):
    scheduler = Scheduler(model, PLENTY)
    good = Client(scheduler, ids(5))
    refused = Client(scheduler, ids(1024))
    finish(scheduler)
    assert [type(event) for event in refused.events] == [WindowExceededError]
    assert good.steps() == good.alone(model)
