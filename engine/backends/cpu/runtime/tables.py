"""What a plan's kernels are told about the pass at hand."""

import numpy as np

from glasschat.engine.backends.base import Pass, Span
from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK
from glasschat.engine.backends.cpu.kernels.kernel import TokenField, round_up
from glasschat.engine.backends.cpu.runtime.key_values import BlockKeyValues
from glasschat.engine.backends.cpu.runtime.memory import address
from glasschat.engine.backends.cpu.runtime.stages import new_count
from glasschat.weights.tensors import Floats


class PassTables:
    def __init__(self, capacity: int, group_tokens: int, *, with_hidden: bool) -> None:
        self._group_tokens = group_tokens
        self._with_hidden = with_hidden
        self._masks: list[Floats] = []  # held here while the table points to them
        self.tokens = np.zeros((capacity, len(TokenField)), np.int64)
        self.token_count = new_count()
        self.output_rows = np.zeros(capacity, np.int64)
        self.output_count = new_count()
        self.query_groups = np.zeros((capacity, 2), np.int64)  # first row, and size
        self.query_group_count = new_count()

    def fill(self, work: Pass) -> None:
        self._masks.clear()
        groups = []
        for rows, span in work.rows_of_spans():
            self._describe_tokens(rows, span)
            for first in range(rows.start, rows.stop, self._group_tokens):
                groups.append((first, min(self._group_tokens, rows.stop - first)))
        self.token_count[0] = len(work.embeddings)
        self.query_groups[: len(groups)] = groups
        self.query_group_count[0] = len(groups)
        outputs = work.output_rows()
        self.output_rows[: len(outputs)] = outputs
        self.output_count[0] = len(outputs)

    def _describe_tokens(self, rows: slice, span: Span) -> None:
        table = self.tokens[rows]
        table[:, TokenField.POSITION] = span.positions
        if isinstance(span.key_values, BlockKeyValues):
            table[:, TokenField.BLOCKS] = span.key_values.table_address
        if span.recurrent_states:
            states = [address(state.memory) for state in span.recurrent_states]
            table[:, TokenField.STATE_BEFORE] = states[:-1]
            table[:, TokenField.STATE_AFTER] = states[1:]
        if self._with_hidden:
            hidden = np.isin(np.arange(round_up(span.end, BLOCK)), list(span.edits.hidden))
            self._masks.append(-hidden.astype(np.float32))
            table[:, TokenField.HIDDEN] = address(self._masks[-1])
