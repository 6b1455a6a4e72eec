"""What a stop is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.results import Walk
from glasschat.engine.inspection.walk_results import Arithmetic, Demonstration
from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import quoted_token, token_label
from glasschat.weights.layers import Attention, Mixer
from glasschat.weights.spec import ModelSpec

type Place = Literal[
    "tokens", "embedding", "mixer", "add", "feed-forward", "layers", "logits", "next"
]


class Journey(NamedTuple):
    """A token's numbers through one layer and head, with what is needed to tell of them."""

    walk: Walk
    spec: ModelSpec
    tokens: Sequence[Token]
    position: int
    layer: int
    head: int
    following: Step | None  # the step that this pass led to, if one was taken
    demonstration: Demonstration | None = None  # that of the stop to be drawn, once it is known

    @property
    def mixer(self) -> Mixer:
        return self.spec.layers[self.layer].mixer

    @property
    def attention(self) -> Attention:
        return self.spec.attention_layers[self.layer]

    @property
    def arithmetic(self) -> Arithmetic:
        assert self.walk.arithmetic is not None
        return self.walk.arithmetic

    @property
    def read(self) -> Sequence[Token]:
        return self.tokens[: self.position + 1]

    @property
    def drawn(self) -> bool:
        """Whether a random number chose the next token."""
        return bool(self.following and self.following.draw)

    @property
    def word(self) -> str:
        return self.quoted(self.position)

    def quoted(self, position: int) -> str:
        return quoted_token(self.tokens[position].piece)

    def label(self, position: int) -> str:
        return token_label(self.tokens[position].piece)

    def link(self, position: int) -> Style:
        """A click on text in this style follows that token."""
        target = selects(position=position)
        return target + BOLD if position == self.position else target

    def edit_note(self, vector: str, subject: str) -> str:
        """A sentence to add, if an edit changes that vector."""
        return f" An edit changes {subject}." if vector in self.walk.edited else ""


def no_picture(canvas: Canvas) -> list[Text]:
    return []


class Lesson(NamedTuple):
    words: str
    picture: Callable[[Canvas], list[Text]] = no_picture
    layer: int | None = None  # that it is about, if not the chosen one
    place: Place | None = None  # in the diagram, if not the stop's usual one
