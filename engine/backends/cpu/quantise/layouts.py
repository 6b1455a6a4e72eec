"""Which layout each matrix gets. Shapes and types decide, so the weights need not be here yet."""

import math

from glasschat.engine.backends.cpu.kernels.formats import GROUP, FloatFormat
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.quantise.bits import bits_of, wide_columns_of
from glasschat.engine.backends.cpu.quantise.block_types import BLOCK_TYPES
from glasschat.engine.backends.cpu.runtime.packed import Parts
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.formats.gguf_tensors import Rounded
from glasschat.weights.spec import EXPERT_MATRICES, part_of
from glasschat.weights.tensors import Tensor

# These are small, and their results choose experts or compound from token to token.
NEVER_ROUNDED = ("router", "shared_gate", "delta_rates")
# For the matrices that are not quantised, in a checkpoint where most are.
ROUNDED_TO = {"q8": "Q8_0", "q4": "Q5_0"}


def keeps_blocks(checkpoint: Checkpoint, precision: str) -> bool:
    """Whether the checkpoint's own quantised blocks are used. If not, it is converted."""
    if precision == "exact" or (precision, checkpoint.precision) == ("q4", "q8"):
        return False
    tensors = [checkpoint.tensors[f"{name}.weight"] for name in checkpoint.spec.matrix_shapes()]
    kinds = {run.kind for tensor in tensors for run in tensor.block_runs()}
    return bool(kinds) and kinds <= BLOCK_TYPES.keys() and _mostly_blocks(tensors)


def _mostly_blocks(tensors: list[Tensor]) -> bool:
    in_blocks = sum(math.prod(tensor.shape) for tensor in tensors if tensor.block_runs())
    return 2 * in_blocks >= sum(math.prod(tensor.shape) for tensor in tensors)


def block_source(checkpoint: Checkpoint, name: str, precision: str) -> Tensor:
    """Where blocks are kept: the tensor that a matrix is packed from."""
    tensor = checkpoint.tensors[f"{name}.weight"]
    runs = tensor.block_runs()
    if len(runs) == 1 or (runs and part_of(name) not in EXPERT_MATRICES):
        return tensor
    if part_of(name) in NEVER_ROUNDED or tensor.shape[1] % GROUP:
        return tensor
    if checkpoint.precision is None:
        return Rounded(tensor, ROUNDED_TO[precision])
    # A GGUF file's 16-bit matrices were left so on purpose. An adapter's sums are float32.
    return Rounded(tensor, "Q8_0") if tensor.dtype == "F32" else tensor


def choose_layouts(checkpoint: Checkpoint, precision: str) -> dict[str, Parts]:
    names = checkpoint.spec.matrix_shapes()
    if keeps_blocks(checkpoint, precision):
        return {name: _kept(block_source(checkpoint, name, precision)) for name in names}
    return {name: {0: _converted(checkpoint, name, precision)} for name in names}


def _kept(tensor: Tensor) -> Parts:
    columns = tensor.shape[1]
    parts = {
        run.first: Layout(BLOCK_TYPES[run.kind].format, columns) for run in tensor.block_runs()
    }
    return parts or {0: Layout(FloatFormat(tensor.dtype), columns)}


def _converted(checkpoint: Checkpoint, name: str, precision: str) -> Layout:
    tensor = checkpoint.tensors[f"{name}.weight"]
    columns = tensor.shape[1]
    if precision == "exact" or part_of(name) in NEVER_ROUNDED:
        return Layout(FloatFormat(tensor.dtype), columns)
    # A file that is q4 already is not rounded that coarsely a second time.
    rounding = "q8" if checkpoint.precision == "q4" else precision
    form = ScaledFormat(bits_of(checkpoint.spec, name, rounding))
    return Layout(form, columns, wide_columns_of(name, columns, rounding))
