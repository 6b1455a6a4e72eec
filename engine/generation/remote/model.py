"""A model that a server runs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from glasschat.engine.generation.loop import Generation
from glasschat.engine.generation.remote.connection import BRIEF, Connection
from glasschat.engine.generation.remote.controls import as_plain_text
from glasschat.engine.generation.remote.servers import open_server
from glasschat.engine.generation.remote.source import RemoteGeneration, RemoteSource
from glasschat.engine.generation.remote.vocabulary import Vocabulary
from glasschat.engine.options import Available, ModelInfo, ModelOptions
from glasschat.engine.sampling.settings import Sampling, SettingError, spelled
from glasschat.engine.steps import Prompt, Token, check_prompt, ends_in_begun_reply
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
lazy from glasschat.engine.generation.batch import Batch, successive_seeds

LOCAL_ONLY = (
    "typical_p",
    "xtc_probability",
    "dry_multiplier",
    "logit_bias",
    "ban",
    "regex",
    "json_schema",
)
MODEL_OPTIONS = ("revision", "adapter", "tokenizer", "chat_template")
MACHINE_OPTIONS = ("backend", "precision", "device", "threads", "draft")

type Card = dict[str, Any]  # a model's entry in the server's list


def _cards(connection: Connection) -> list[Card]:
    listing = connection.ask(f"{connection.api}/models", timeout=BRIEF)
    cards = listing if isinstance(listing, list) else listing["data"]
    if not cards:
        raise connection.error("has no model. Give it one, and try again")
    return [card | {"id": str(card["id"])} for card in cards]


def served_models(server: str, current: ModelOptions | None = None) -> list[Available]:
    connection = Connection(server)
    with connection.explained():
        cards = _cards(connection)
        chosen = None
        if current and current.server == server:
            with suppress(UsageError):
                chosen = cards[0] if current.model is None else _find(cards, str(current.model))
    return [Available(card["id"], card["id"], "server", current=card is chosen) for card in cards]


def _names(card: Card) -> set[str]:
    """Also as it is shown, with no folder, and as ollama takes it, with no :latest."""
    names = {card["id"], card["id"].rpartition("/")[2], *(card.get("aliases") or ())}
    names |= {name.removesuffix(":latest") for name in names}
    return {name.casefold() for name in names}


def _find(cards: list[Card], name: str) -> Card:
    exact = [card for card in cards if card["id"] in (name, f"{name}:latest")]
    matching = exact[:1] or [card for card in cards if name.casefold() in _names(card)]
    if len(matching) == 1:
        return matching[0]
    problem = "more than one model" if matching else "no model"
    choices = ", ".join(card["id"] for card in matching or cards)
    raise UsageError(f"The server has {problem} {name}. Choose from: {choices:.300}.")


def _flags_given(options: ModelOptions, names: Sequence[str]) -> str:
    given = (name for name in names if getattr(options, name) != getattr(ModelOptions, name))
    return ", ".join(f"--{spelled(name)}" for name in given)


class RemoteModel:
    def __init__(self, options: ModelOptions) -> None:
        if flags := _flags_given(options, MODEL_OPTIONS):
            raise UsageError(f"A server runs its model as it has it. Leave out {flags}.")
        connection = Connection(options.server or "")
        with connection.explained():
            cards = _cards(connection)
            card = cards[0] if options.model is None else _find(cards, str(options.model))
            self._server = server = open_server(connection, card, options.context)
        if options.context and 0 < server.window < options.context:
            raise UsageError(
                f"The server's window holds {server.window:,} tokens. Lower --context, or give "
                "the server a larger window."
            )
        notices = server.notices
        if flags := _flags_given(options, MACHINE_OPTIONS):
            notices += (f"A server runs its model in its own way, with no regard to {flags}.",)
        name = server.model.rpartition("/")[2]
        self.info = ModelInfo(
            name=name,
            backend="server",
            precision=connection.address,
            context=options.context or server.window,
            chat=True,
            sampling=server.defaults,
            vocabulary=f"server {name}",
            notices=notices,
            unavailable=LOCAL_ONLY + server.ignored,
            counts_tokens=server.counts_tokens,
        )
        self._vocabulary = Vocabulary()

    def generate(
        self,
        prompt: Prompt,
        sampling: Sampling | None = None,
        *,
        prefix: Sequence[Token] = (),
        dropped: int = 0,
        report: Reporter = ignore_progress,
        **settings: Any,
    ) -> Generation:
        check_prompt(prompt)
        sampling = (sampling or self.info.sampling).with_changes(settings).seeded()
        self.check_settings(sampling)
        if isinstance(prompt, str):
            raise UsageError("A server is for chat only. Leave out --raw, or load a model here.")
        finished_reply = prompt[-1].role == "assistant" and not ends_in_begun_reply(prompt)
        if finished_reply and not self._server.answers_a_reply:
            raise UsageError(
                "The messages end with a finished reply, which this server would only continue. "
                "Add a message for it to answer."
            )
        with self._server.connection.explained():
            prompt = as_plain_text(prompt, self._server)
        source = RemoteSource(
            self._server, self._vocabulary, prompt, sampling, prefix, dropped, self.info.context
        )
        return RemoteGeneration(source, sampling, prefix)

    def sample(self, prompt: Prompt, count: int, sampling: Sampling, **options: Any) -> Batch:
        """One after another: a server is never sent several requests at once."""
        seeds = successive_seeds(sampling, count)
        return Batch((self.generate(prompt, each, **options) for each in seeds), at_once=1)

    def check_settings(self, sampling: Sampling) -> None:
        for name in self.info.unavailable:
            off = getattr(self.info.sampling, name)
            if getattr(sampling, name) != off:
                remedy = f"Set it to {off:g}" if isinstance(off, int | float) else "Leave it unset"
                raise SettingError(
                    name,
                    f"This server cannot apply {spelled(name)}. {remedy}, or load a model on "
                    "this machine.",
                )
