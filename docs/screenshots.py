"""Makes the pictures in docs/images, by driving the real app on the default model."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent))

from benchmarks.app import fresh_home  # noqa: E402
from glasschat.engine.options import DEFAULT_MODEL  # noqa: E402
from tests.support.app import running  # noqa: E402

IOI = "When Mary and John went to the store, John gave a drink to"
STEER = "/steer I am so sad, this is terrible! | I am so happy, this is wonderful!"


def save(app, name: str) -> None:
    picture = re.sub(r"@font-face \{.*?\}", "", app.app.export_screenshot(), flags=re.S)
    (DOCS / "images" / f"{name}.svg").write_text(picture)


@asynccontextmanager
async def why_mary_and_not_john(size: tuple[int, int]):
    async with running("openai-community/gpt2", size=size) as app:
        await app.type(IOI)
        await app.press("f3", "a")
        await app.answer("John")
        yield app


async def headlines() -> None:
    """The README sets these side by side, so they are of the smallest screen."""
    async with running(DEFAULT_MODEL, size=(80, 24), seed=3) as app:
        await app.send("Describe a lighthouse at night, in two vivid sentences.")
        await app.press("f7")
        save(app, "headline-step")
        await app.press("escape", "ctrl+n")
        await app.send(STEER)
        await app.send("Describe a walk in the park, in one paragraph.")
        await app.press("alt+u")
        save(app, "headline-steer")
    async with why_mary_and_not_john(size=(80, 24)) as app:
        save(app, "headline-why")


async def manual() -> None:
    async with running(DEFAULT_MODEL, size=(112, 30), seed=3) as app:
        await app.send("Write a Python function that reverses a string. Reply with only the code.")
        await app.send("Now describe a lighthouse at night, in two vivid sentences.")
        save(app, "chat")
        await app.press("f7", "l")
        save(app, "step")
        await app.press("ctrl+s")
        save(app, "sampler")
    async with why_mary_and_not_john(size=(112, 30)) as app:
        save(app, "why")
        await app.press("s", "m", *["down"] * 6, "enter")
        await app.answer(IOI.replace("John gave", "Mary gave"))
        save(app, "sweep")


if __name__ == "__main__":
    with fresh_home():
        asyncio.run(headlines())
        asyncio.run(manual())
