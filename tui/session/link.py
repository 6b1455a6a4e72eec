"""The engine's process, and the model that it holds."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.engine.service.client import EngineClient, EngineStoppedError
from glasschat.engine.service.requests import Load, Request
from glasschat.tui.session.listener import Listener
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.common.progress import Progress

T = TypeVar("T")


class Link:
    def __init__(self, listener: Listener, on_loaded: Callable[[ModelInfo], None]) -> None:
        self._listener, self._on_loaded = listener, on_loaded
        self._client: EngineClient | None = None
        self._loading: asyncio.Task[None] | None = None
        self._begun = False  # keys can arrive before the first paint, which loading waits for
        self.options = ModelOptions()
        self.info: ModelInfo | None = None
        self.progress: Progress | None = None

    @property
    def loading(self) -> bool:
        return self._loading is not None or not self._begun

    @property
    def process_id(self) -> int | None:
        return self._client.process.pid if self._client else None

    def load(self, options: ModelOptions) -> None:
        """In a fresh process: nothing else is sure to stop a download, or to free all memory."""
        self.close()
        self.options, self.progress = options, Progress("Starting", 0, 0)
        self._client = EngineClient(self._died)
        self._loading = asyncio.create_task(self._load())
        self._listener.redraw()

    async def _load(self) -> None:
        try:
            self.info = await self.ask(Load(self.options))
        except EngineStoppedError:
            pass  # `_died` tells of it
        except GlasschatError as error:
            self._listener.say(f"{error} (ctrl+r tries again; ctrl+l chooses a model.)", error=True)
        self._loading = None
        if self.info:
            self._on_loaded(self.info)
        self._listener.redraw()

    def _died(self, reason: str) -> None:
        self.info = None
        self._listener.say(f"{reason} ctrl+r restarts it.", error=True)
        self._listener.redraw()

    def close(self) -> None:
        if self._loading:
            self._loading.cancel()
        if self._client:
            self._client.close()
        self._client = self._loading = self.info = self.progress = None
        self._begun = True

    def ready(self) -> ModelInfo:
        if self.info is None:
            raise GlasschatError(
                "The model is still loading. Try again in a moment."
                if self.loading
                else "No model is loaded. ctrl+r tries again; ctrl+l chooses one."
            )
        return self.info

    def _report(self, progress: Progress | None) -> None:
        if progress != self.progress:
            self.progress = progress
            self._listener.redraw()

    async def stream(self, request: Request[T]) -> AsyncGenerator[T]:
        client = self._client
        if client is None:
            self.ready()
            return
        try:
            async with aclosing(client.stream(request, self._report)) as events:
                async for event in events:
                    self.progress = None
                    yield event
        finally:
            if client is self._client and (not self.loading or isinstance(request, Load)):
                self._report(None)

    async def ask(self, request: Request[T]) -> T:
        async with aclosing(self.stream(request)) as events:
            return await anext(events)
