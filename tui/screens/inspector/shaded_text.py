"""The text under inspection, with a shade for each token."""

from collections.abc import Callable, Sequence

from rich.style import Style

from glasschat.engine.steps import Token
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.widgets.figure import Selected
from glasschat.tui.widgets.lines import Pointed, TokenText


class ShadedText(TokenText):
    """The whole text. Tokens past the last that has a style are muted."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        super().__init__()
        self._tokens = tokens

    def on_mount(self) -> None:
        self.set_labels([flowing_label(token.piece) for token in self._tokens])

    def shade(self, token_styles: Callable[[Palette], Sequence[Style]], position: int) -> None:
        styles = token_styles(self.palette)
        muted = self.palette.muted
        self.show(lambda token: styles[token] if token < len(styles) else muted, position)

    def clear(self, position: int) -> None:
        self.shade(lambda _: (), position)

    def on_pointed(self, event: Pointed) -> None:
        if (position := self.flow.token_at(event.column, event.row)) is not None:
            self.post_message(Selected({"position": position}))
