import pytest

from glasschat.engine import load
from glasschat.engine.sampling.sampler import Sampler
from tests.support.serving import served


@pytest.fixture(scope="module")
def server(folder):
    with served(load(folder, special=True)) as running:
        yield running


@pytest.fixture
def script(monkeypatch):
    """Has random weights write a given text. The probabilities stay the model's own."""

    def set_reply(model, text):
        ids = model.tokenizer.encode(text, controls=True)
        sample = Sampler.sample

        def scripted(self, logits, context, reply, **options):
            return sample(self, logits, context, reply, **options)._replace(token=ids[len(reply)])

        monkeypatch.setattr(Sampler, "sample", scripted)

    return set_reply
