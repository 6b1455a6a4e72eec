"""`--record`: each exchange becomes a conversation that the app can open."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from glasschat.engine.generation.batch import successive_seeds
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.serving.jobs import ReadPrompt
from glasschat.engine.steps import Message
from glasschat.tui.conversations.building import WrittenReply, add_replies, from_messages, from_text
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.remembered import remember
from glasschat.tui.server.exchange import ChoiceSoFar, Exchange
from glasschat.weights.common.errors import GlasschatError

CANDIDATES = Sampling.top  # as many as the app keeps of its own replies


class Recorder:
    """It writes on a thread of its own, so that a locked store holds up no reply."""

    def __init__(self, options: ModelOptions, say: Callable[[str], None]) -> None:
        self._options = options
        self._say = say
        self._writer = ThreadPoolExecutor(1)
        self._store = self._writer.submit(Store, store_path()).result()
        if self._store.read_only:
            raise GlasschatError(
                f"{self._store.path} is read-only. Check its permissions, or leave out --record."
            )

    def add(self, exchange: Exchange, info: ModelInfo) -> None:
        if exchange.prompts:
            self._writer.submit(self._save, exchange, info)

    def close(self) -> None:
        self._writer.submit(self._store.close)
        self._writer.shutdown()

    def _save(self, exchange: Exchange, info: ModelInfo) -> None:
        try:
            for conversation in self._conversations(exchange, info):
                self._store.save(conversation)
        except Exception as error:  # nobody waits for this thread's result
            cause = str(error) if isinstance(error, GlasschatError) else type(error).__name__
            self._say(f"A request was not recorded: {cause}")

    def _conversations(self, exchange: Exchange, info: ModelInfo) -> Iterator[Conversation]:
        """One for each prompt, with a branch for each sample."""
        order = exchange.order
        assert order is not None
        settings = {name: getattr(order.sampling, name) for name in exchange.settings}
        settings.pop("seed", None)  # each reply has its own
        for number, (prompt, read) in enumerate(zip(order.prompts, exchange.prompts, strict=True)):
            messages = [each for each in prompt if isinstance(each, Message)]
            conversation = _chat(messages) if messages else _raw_text(read)
            remember(conversation, self._options, settings, info.edits)
            conversation.imported = True  # its words are not the user's own
            samples = exchange.choices[number * order.samples :][: order.samples]
            add_replies(conversation, info, _replies(samples, read, order.sampling))
            yield conversation


def _chat(messages: list[Message]) -> Conversation:
    """A reply that was begun in the request is stored as the start of each sample."""
    return from_messages(messages if messages[-1].finished else messages[:-1])


def _raw_text(prompt: ReadPrompt) -> Conversation:
    conversation = from_text(prompt.text)
    if not prompt.spells_ids:
        conversation.title = f"Sent as other token ids: {conversation.opening}"
    return conversation


def _replies(
    samples: Sequence[ChoiceSoFar], prompt: ReadPrompt, sampling: Sampling
) -> Iterator[WrittenReply]:
    for sample, own in zip(samples, successive_seeds(sampling, len(samples)), strict=True):
        if sample.steps:
            yield WrittenReply([*prompt.begun, *sample.steps], sample.reason or "cancelled", own)
