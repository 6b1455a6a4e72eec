"""The engine's process, and the model that it holds."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.service.client import EngineClient, EngineStoppedError
from glasschat.engine.service.requests import Describe, Load, Request
from glasschat.tui.keymap import Keymap
from glasschat.tui.session.notices import Notifier
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress

type StartEngine = Callable[[Callable[[str], None]], EngineClient]


class EngineConnection:
    """Starts the engine, loads a model in it, and carries requests to it."""

    def __init__(self, notifier: Notifier, keymap: Keymap, start_engine: StartEngine) -> None:
        self._notifier = notifier
        self._keymap = keymap
        self._start_engine = start_engine
        self._loading: asyncio.Task[None] | None = None
        self.client: EngineClient | None = None
        self.options = ModelOptions()
        self.edits = UNEDITED  # in force, or to be once the model has loaded
        self.info: ModelInfo | None = None
        self.progress: Progress | None = None

    @property
    def loading(self) -> bool:
        return self._loading is not None

    @property
    def has_encoder(self) -> bool:
        """Whether the loaded model only reads, and so can hold no conversation."""
        return self.info is not None and self.info.kind == "encoder"

    @property
    def remedy(self) -> str:
        keymap = self._keymap
        return f"{keymap['regenerate']} tries again; {keymap['models']} chooses a model."

    def load(self, options: ModelOptions, edits: ModelEdits, then: Callable[[], None]) -> None:
        """In a fresh process: nothing else is sure to stop a download, or to free all memory.

        `then` is called whether or not the model could be loaded.
        """
        self.close()
        self.options = options
        self.edits = edits
        self.progress = Progress("Starting", 0, 0)
        self.client = self._start_engine(self._died)
        self._loading = asyncio.create_task(self._load(then))
        self._notifier.changed()

    async def _load(self, then: Callable[[], None]) -> None:
        try:
            info = await self.ask(Load(self.options))
            if self.edits:
                await self.edit_if_possible(self.edits)
            else:
                self.info = info
        except EngineStoppedError:
            pass  # `_died` tells of it
        except GlasschatError as error:
            self._notifier.say(f"{error} ({self.remedy})", error=True)
        self._loading = None
        self.progress = None
        then()

    async def edit(self, edits: ModelEdits) -> None:
        """The engine keeps no setting: every request is sent with the edits that are in force."""
        self.info = await self.ask(Describe(), edits)
        self.edits = self.info.edits

    async def edit_if_possible(self, edits: ModelEdits) -> None:
        try:
            await self.edit(edits)
        except EngineStoppedError:
            raise
        except GlasschatError as error:
            await self.edit(UNEDITED)
            self._notifier.say(f"{error} The model runs unedited.", error=True)

    def _died(self, reason: str) -> None:
        self.info = None
        hint = f"Nothing is lost: {self._keymap['regenerate']} restarts it."
        self._notifier.say(f"{reason} {hint}", error=True)

    def close(self) -> None:
        if self._loading:
            self._loading.cancel()
        if self.client:
            self.client.close()
        self.client = None
        self._loading = None
        self.info = None
        self.progress = None

    def ready(self) -> ModelInfo:
        if self.info:
            return self.info
        if self.loading:
            raise GlasschatError("The model is still loading. Try again in a moment.")
        raise GlasschatError(f"No model is loaded. {self.remedy}")

    def _report(self, progress: Progress | None) -> None:
        if progress != self.progress:
            self.progress = progress
            self._notifier.changed()

    async def stream[T](
        self, request: Request[T], edits: ModelEdits | None = None
    ) -> AsyncGenerator[T]:
        edits = self.edits if edits is None else edits
        client = self.client
        if client is None:
            raise GlasschatError(f"No model is loaded. {self.remedy}")
        try:
            async with aclosing(client.stream(request, self._report, edits)) as events:
                async for event in events:
                    self._report(None)
                    yield event
        finally:
            if client is self.client and (not self.loading or isinstance(request, Load)):
                self._report(None)

    async def ask[T](self, request: Request[T], edits: ModelEdits | None = None) -> T:
        async with aclosing(self.stream(request, edits)) as events:
            return await anext(events)
