"""Messages and steps as JSON values, for the store and for export. See docs/storage.md.

Nothing is checked here: the store holds what we wrote, and a file passes `export_schema` first.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, get_args

from glasschat.engine.edits import UNEDITED
from glasschat.engine.sampling.settings import SETTINGS, Sampling
from glasschat.engine.steps import Candidate, Draw, Reason, StageReport, Step
from glasschat.engine.text.messages import to_messages
from glasschat.tui.conversations.attachments import AttachedPart
from glasschat.tui.conversations.tree import Node

DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
CANDIDATE_FIELDS = 3  # a step begins with its chosen, top and promoted candidates
_REPLY_FIELDS = ("model", "vocabulary", "reason", "ids", "logprob", "dropped", "context_tokens")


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


def _candidate_from_json(row: Sequence[Any]) -> Candidate:
    token, piece, logprob, *others = row
    return Candidate(
        token, piece.encode("latin-1"), math.nan if logprob is None else logprob, *others
    )


def step_from_json(row: Sequence[Any]) -> Step:
    (chosen,), top, promoted, *others = row
    return step_with(
        _candidate_from_json(chosen),
        tuple(map(_candidate_from_json, top)),
        tuple(map(_candidate_from_json, promoted)),
        others,
    )


def step_with(
    chosen: Candidate,
    top: tuple[Candidate, ...],
    promoted: tuple[Candidate, ...],
    others: list[Any],
) -> Step:
    rest, entropy, stages, draw, *plain = others
    reports = tuple(starmap(StageReport, stages))
    return Step(chosen, top, promoted, rest, entropy, reports, draw and Draw(*draw), *plain)


def parts_to_json(parts: Sequence[AttachedPart]) -> list[dict[str, Any]]:
    # A file's name may be any bytes.
    return [p._asdict() | {"name": p.name.encode(errors="replace").decode()} for p in parts]


def parts_from_json(entries: Iterable[Mapping[str, Any]]) -> tuple[AttachedPart, ...]:
    return tuple(AttachedPart(**entry) for entry in entries)


def stored_parts(column: str) -> tuple[AttachedPart, ...]:
    return parts_from_json(json.loads(column))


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


def node_from_json(entry: Mapping[str, Any]) -> Node:
    """From a role, a content and any details."""
    (message,) = to_messages([entry], "the conversation")
    return Node.holding(message)


def reply_to_json(node: Node) -> dict[str, Any] | None:
    if node.sampling is None:
        return None
    sampling = {name: getattr(node.sampling, name) for name in SETTINGS}
    edits = {"edits": node.edits.as_dict()} if node.edits else {}
    return {name: getattr(node, name) for name in _REPLY_FIELDS} | {"sampling": sampling} | edits


def read_reply(node: Node, reply: Mapping[str, Any]) -> None:
    for name in _REPLY_FIELDS:
        setattr(node, name, reply[name])
    if node.reason not in get_args(Reason):
        node.reason = None
    node.sampling = Sampling(**{k: v for k, v in reply["sampling"].items() if k in SETTINGS})
    node.edits = UNEDITED.with_changes(reply.get("edits", {}))
