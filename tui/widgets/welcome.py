"""What an empty chat shows: the name, and a few prompts to try."""

from functools import partial

from rich.text import Text

from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.session.drafting import PROMPTS_TO_TRY
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.lines import Drawing, Pointed
from glasschat.tui.widgets.messages import Submit

WORDMARK = (
    ("╭─╮╷  ╭─╮╭─╮╭─╮", "╭─╮╷ ╷╭─╮╶┬╴"),
    ("│╶╮│  ├─┤╰─╮╰─╮", "│  ├─┤├─┤ │ "),
    ("╰─╯╰─╴╵ ╵╰─╯╰─╯", "╰─╯╵ ╵╵ ╵ ╵ "),
)
BLOCK_WIDTH = 44


class Welcome(Drawing):
    def __init__(self, session: Session) -> None:
        super().__init__(self._lines)
        self._session = session
        self._prompts: dict[int, str] = {}

    def _tips(self, palette: Palette) -> list[Text]:
        keymap = self._session.state.keymap
        tips = {
            "/": "commands, such as /model and /attach",
            keymap["step_mode"]: "step through a reply, token by token",
            keymap["inspector"]: "look inside the model",
        }
        return [
            Text.assemble((f"{key:>6}  ", palette.accent), (tip, palette.muted))
            for key, tip in tips.items()
        ]

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        height = self.size.height
        name = [Text.assemble((glass, palette.accent), chat) for glass, chat in WORDMARK]
        motto = Text.assemble(
            ("glasschat", BOLD), (" · a model you can see through", palette.muted)
        )
        heading = [*name, motto, Text()] if height >= 14 else [motto, Text()]
        for line in heading:
            line.pad_left(max(0, BLOCK_WIDTH - line.cell_len) // 2)
        labels = ["↓ try", *[""] * (len(PROMPTS_TO_TRY) - 1)]
        prompts = [
            Text.assemble((f"{label:>6}  ", palette.accent), prompt)
            for label, prompt in zip(labels, PROMPTS_TO_TRY, strict=True)
        ]
        block = [*heading, *prompts, Text(), *self._tips(palette)][: max(1, height)]
        above = max(0, height - len(block)) // 2
        self._prompts = dict(enumerate(PROMPTS_TO_TRY, above + len(heading)))
        margin = " " * (max(0, width - BLOCK_WIDTH) // 2)
        return [Text()] * above + [Text.assemble(margin, line) for line in block]

    def on_pointed(self, event: Pointed) -> None:
        if prompt := self._prompts.get(event.row):
            self.post_message(Submit(partial(self._session.drafter.suggest, prompt)))
