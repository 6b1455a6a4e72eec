"""A message as it is written: attached texts, and then what was typed."""

from collections.abc import Sequence
from typing import NamedTuple

SEPARATOR = "\n\n"


class Attachment(NamedTuple):
    name: str
    text: str  # as it goes into the message
    tokens: int | None = None


class AttachedPart(NamedTuple):
    """What a stored message keeps of an attachment, whose text is in the message's own."""

    name: str
    characters: int
    tokens: int | None = None


class Draft(NamedTuple):
    text: str = ""
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def from_message(cls, message: str, parts: Sequence[AttachedPart]) -> Draft:
        attachments = []
        start = 0
        for name, characters, tokens in parts:
            attachments.append(Attachment(name, message[start : start + characters], tokens))
            start += characters + len(SEPARATOR)
        return cls(message[start:], tuple(attachments))

    @property
    def message(self) -> str:
        """What the model reads."""
        texts = [attachment.text for attachment in self.attachments]
        return SEPARATOR.join([*texts, self.text] if self.text else texts)

    @property
    def parts(self) -> tuple[AttachedPart, ...]:
        return tuple(AttachedPart(a.name, len(a.text), a.tokens) for a in self.attachments)

    def then(self, later: Draft) -> Draft:
        """Both in one, with nothing of either lost."""
        text = SEPARATOR.join(filter(None, (self.text, later.text)))
        return Draft(text, self.attachments + later.attachments)
