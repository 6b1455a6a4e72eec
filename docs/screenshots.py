"""Makes the pictures in docs/images, by driving the real app on the default model."""

import asyncio
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent))

from benchmarks.app import fresh_home  # noqa: E402
from glasschat.engine.options import DEFAULT_MODEL  # noqa: E402
from tests.support.app import running  # noqa: E402


async def main() -> None:
    async with running(DEFAULT_MODEL, size=(112, 30), seed=3) as app:

        def save(name: str) -> None:
            picture = re.sub(r"@font-face \{.*?\}", "", app.app.export_screenshot(), flags=re.S)
            (DOCS / "images" / f"{name}.svg").write_text(picture)

        await app.send("Write a Python function that reverses a string. Reply with only the code.")
        await app.send("Now describe a lighthouse at night, in two vivid sentences.")
        save("chat")
        await app.press("f7", "l")
        save("step")
        await app.press("ctrl+s")
        save("sampler")
        await app.press("escape", "i")
        save("attention")


if __name__ == "__main__":
    with fresh_home():
        asyncio.run(main())
