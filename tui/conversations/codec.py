"""Messages and steps as JSON values, for the store and for export. See docs/storage.md."""

import json
import math
from collections.abc import Sequence
from typing import Any, get_args

from glasschat.engine.edits import UNEDITED
from glasschat.engine.sampling.settings import SETTINGS, Sampling
from glasschat.engine.steps import Candidate, Draw, Reason, StageReport, Step, check_unicode
from glasschat.engine.text.messages import to_messages
from glasschat.tui.conversations.attachments import SEPARATOR, AttachedPart
from glasschat.tui.conversations.tree import Node

DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
CANDIDATE_FIELDS = 3  # a step begins with its chosen, top and promoted candidates


def _candidates_to_json(candidates: Sequence[Candidate]) -> list[Any]:
    return [
        [
            c.id,
            c.piece.decode("latin-1"),
            None if math.isnan(c.logprob) else c.logprob,
            c.rank,
            c.probability,
            c.cut_by,
        ]
        for c in candidates
    ]


def step_to_json(step: Step) -> list[Any]:
    groups = [_candidates_to_json(group) for group in ([step.chosen], step.top, step.promoted)]
    return [*groups, *step[CANDIDATE_FIELDS:]]


def text_from_json(value: Any) -> str:
    check_unicode(value)
    return str(value)


def number_from_json(value: Any, low: float = 0, high: float = 2**40) -> float:
    if not low <= value <= high:
        raise ValueError(f"{value} is out of range")
    return float(value)


def _count(value: Any) -> int:
    return int(number_from_json(value, high=2**32 - 1))


def _candidate(
    token: Any, piece: Any, logprob: Any, rank: Any, probability: Any, cut_by: Any
) -> Candidate:
    return Candidate(
        _count(token),
        piece.encode("latin-1"),
        math.nan if logprob is None else number_from_json(logprob, -1e38, 1),
        _count(rank),
        None if probability is None else number_from_json(probability, high=2),
        None if cut_by is None else text_from_json(cut_by),
    )


def step_from_json(row: list[Any]) -> Step:
    (chosen,), top, promoted, *others = row
    return step_with(
        _candidate(*chosen),
        tuple(_candidate(*entry) for entry in top),
        tuple(_candidate(*entry) for entry in promoted),
        others,
    )


def step_with(
    chosen: Candidate,
    top: tuple[Candidate, ...],
    promoted: tuple[Candidate, ...],
    others: list[Any],
) -> Step:
    rest, entropy, stages, draw, text, forced, ends, dropped, seen = others
    return Step(
        chosen,
        top,
        promoted,
        number_from_json(rest, high=2),
        None if entropy is None else number_from_json(entropy),
        tuple(
            StageReport(text_from_json(name), text_from_json(label), _count(kept), bool(rescued))
            for name, label, kept, rescued in stages
        ),
        None if draw is None else Draw(*(number_from_json(value, high=2) for value in draw)),
        text_from_json(text),
        bool(forced),
        bool(ends),
        _count(dropped),
        _count(seen),
    )


def parts_to_json(parts: Sequence[AttachedPart]) -> list[dict[str, Any]]:
    # A file's name may be any bytes.
    return [p._asdict() | {"name": p.name.encode(errors="replace").decode()} for p in parts]


def stored_parts(column: str) -> tuple[AttachedPart, ...]:
    return tuple(AttachedPart(**entry) for entry in json.loads(column))


def parts_from_json(entries: Any, text: str) -> tuple[AttachedPart, ...]:
    """They must lie at the start of `text`, each followed by a separator or the end."""
    parts = []
    start = 0
    for entry in entries:
        tokens = None if entry.get("tokens") is None else _count(entry["tokens"])
        part = AttachedPart(text_from_json(entry["name"]), _count(entry["characters"]), tokens)
        stop = start + part.characters
        if stop != len(text) and not text.startswith(SEPARATOR, stop):
            raise ValueError("an attachment does not fit its message")
        parts.append(part)
        start = stop + len(SEPARATOR)
    return tuple(parts)


def details_to_json(node: Node) -> dict[str, Any]:
    """What a message holds beside its role, its text and `reply_to_json`. Mostly nothing."""
    message = node.message()
    details = message.as_dict()
    del details["role"], details["content"]
    if message.tools:
        details["tools"] = json.loads(message.tools)
    if message.finished and node.sampling is None:
        details["finished"] = True
    return details


def node_from_json(entry: dict[str, Any]) -> Node:
    """From a role, a content and any details."""
    (message,) = to_messages([entry], "the conversation")
    return Node.holding(message)


def reply_to_json(node: Node) -> dict[str, Any] | None:
    if node.sampling is None:
        return None
    names = ("model", "vocabulary", "reason", "ids", "logprob", "dropped", "context_tokens")
    sampling = {name: getattr(node.sampling, name) for name in SETTINGS}
    edits = {"edits": node.edits.as_dict()} if node.edits else {}
    return {name: getattr(node, name) for name in names} | {"sampling": sampling} | edits


def read_reply(node: Node, reply: dict[str, Any]) -> None:
    node.model, node.vocabulary = (
        text_from_json(reply["model"]),
        text_from_json(reply["vocabulary"]),
    )
    node.reason = reply["reason"] if reply["reason"] in get_args(Reason) else None
    node.ids, node.logprob = (
        list(map(int, reply["ids"])),
        number_from_json(reply["logprob"], -1e300),
    )
    node.dropped, node.context_tokens = _count(reply["dropped"]), _count(reply["context_tokens"])
    node.sampling = Sampling(**{k: v for k, v in reply["sampling"].items() if k in SETTINGS})
    node.edits = UNEDITED.with_changes(reply.get("edits", {}))
