"""Getting a checkpoint's weights into the kernels' layout, at the precision asked for."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from glasschat.engine.backends.cpu.kernels.formats import FloatFormat, IntegerFormat
from glasschat.engine.backends.cpu.kernels.linear import Layout
from glasschat.engine.backends.cpu.quantise.bits import bits_of, wide_columns_of
from glasschat.engine.backends.cpu.quantise.packed import PackedWeights, pack_floats
from glasschat.weights import converted, disk_cache
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.spec import part_of

# These are small, and their results choose experts or compound from token to token.
NEVER_ROUNDED = ("router", "shared_gate", "delta_rates")
CALIBRATION = Path(__file__).with_name("calibration.txt")
RECIPE_FILES = (
    "calibration.txt",
    "convert.py",
    "expert_samples.py",
    "rounding.py",
    "packed.py",
    "../kernels/formats.py",
    "../kernels/kernel.py",
    "../kernels/linear.py",
)


def choose_layouts(checkpoint: Checkpoint, precision: str) -> dict[str, Layout]:
    layouts = {}
    for name, (_, columns) in checkpoint.spec.matrix_shapes().items():
        tensor = checkpoint.tensors[f"{name}.weight"]
        if precision == "exact" or part_of(name) in NEVER_ROUNDED:
            layouts[name] = Layout(FloatFormat(tensor.dtype), columns)
            continue
        # A file that is q4 already is not rounded that coarsely a second time.
        rounding = "q8" if checkpoint.precision == "q4" else precision
        form = IntegerFormat(bits_of(checkpoint.spec, name, rounding))
        if precision == "q4" and tensor.code_bits:
            form = IntegerFormat(tensor.code_bits, grouped=True)
        layouts[name] = Layout(form, columns, wide_columns_of(name, columns))
    return layouts


def converted_path(checkpoint: Checkpoint, precision: str) -> Path:
    recipe = [Path(__file__).parent.joinpath(name).read_bytes() for name in RECIPE_FILES]
    layouts = repr(choose_layouts(checkpoint, precision))
    version = disk_cache.digest(checkpoint.fingerprint(), layouts, *recipe)
    return converted.path_for(checkpoint, precision, version)


def load_weights(
    checkpoint: Checkpoint,
    precision: str,
    threads: int,
    encode_sample: Callable[[str], list[int]],
    report: Reporter,
) -> PackedWeights:
    weights = PackedWeights(checkpoint, precision, choose_layouts(checkpoint, precision))
    if precision == "exact":
        tensors = [checkpoint.tensors[f"{name}.weight"] for name in weights.matrices]
        with ThreadPoolExecutor(threads) as pool:
            # The head is last and largest: starting on it keeps the threads evenly busy.
            packing = pool.map(pack_floats, reversed(weights.matrices.values()), reversed(tensors))
            for number, _ in enumerate(packing, 1):
                report(Progress("Loading", number, len(tensors)))
        return weights
    path = converted_path(checkpoint, precision)
    report(Progress("Loading", 0, 0))
    if not disk_cache.read_into(path, weights.memory.data):
        report(Progress(f"Converting to {precision}", 0, len(weights.matrices)))
        from glasschat.engine.backends.cpu.quantise.convert import convert

        convert(checkpoint, weights, encode_sample(CALIBRATION.read_text("utf-8")), threads, report)
        converted.store(path, weights.memory.data)
    return weights
