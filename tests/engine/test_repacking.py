"""Quantised files on the cpu backend, against the `gguf` package's decoding of the same blocks."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

from benchmarks.gguf_writer import Kind, write_gguf
from glasschat.engine import load
from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import runnable_isas
from glasschat.engine.backends.cpu.kernels.block_inputs import QuantiseBlocks
from glasschat.engine.backends.cpu.kernels.kernel import row_stride
from glasschat.engine.backends.cpu.kernels.linear import Layout, Linear
from glasschat.engine.backends.cpu.quantise.block_types import BLOCK_TYPES
from glasschat.engine.backends.cpu.quantise.loading import converted_path
from glasschat.engine.backends.cpu.quantise.repacking import repack
from glasschat.engine.backends.cpu.runtime.memory import address
from glasschat.engine.backends.cpu.runtime.packed import Matrix
from glasschat.engine.footprint import footprint
from glasschat.weights import converted
from glasschat.weights.formats.gguf_tensors import Quantised
from glasschat.weights.tensors import DataFile
lazy from tests.support import tiny  # not for the kernels' tests, which run on Arm without torch

IDS = list(range(3, 123))
ROWS = 53
COLUMNS = 512
FASTEST, *SLOWER = runnable_isas()
# Between them, these take every path in which instruction sets differ.
UNLIKE_KINDS = ("Q8_0", "Q2_K", "MXFP4")


def random_blocks(kind):
    """Any bytes, but for scales of a usual size. One row has the highest codes, one the lowest."""
    random = np.random.default_rng(0)
    values, size = gguf.GGML_QUANT_SIZES[Kind[kind]]
    blocks = random.integers(0, 256, (ROWS, COLUMNS // values, size), np.uint8)
    blocks[0] = 0x7F if kind == "Q8_0" else 0xFF
    blocks[1] = 0x80 if kind == "Q8_0" else 0
    form = BLOCK_TYPES[kind].format
    halves = random.normal(size=(*blocks.shape[:2], 1 + form.has_offset)).astype(np.float16)
    scales = blocks[..., 1:2] % 8 + 120 if form.power_scale else halves.view(np.uint8)
    blocks[..., BLOCK_TYPES[kind].scale_start :][..., : scales.shape[-1]] = scales
    return blocks.reshape(ROWS, -1)


def product(kind, isa, x, folder):
    """What the kernels make of `x`, and the weights that they should have used."""
    blocks = random_blocks(kind)
    blocks.tofile(folder / "blocks")
    layout = Layout(BLOCK_TYPES[kind].format, COLUMNS)
    strips = np.zeros((4, layout.strip_bytes), np.uint8)
    tensor = Quantised(DataFile(folder / "blocks"), 0, kind, [ROWS, COLUMNS])
    repack(Matrix(layout, ROWS, np.ones((1, 0)), np.ones((1, 0)), strips), tensor, isa)
    rounded = np.zeros((len(x), row_stride(layout.input_width)), np.float32)
    result = np.zeros((len(x), 64), np.float32)

    def run(kernel, units, **named):
        operands = [named.get(name, 0) for name in kernel.operands]
        pairs = [(o, 0) if isinstance(o, int) else (address(o), o.shape[1]) for o in operands]
        table = np.array(pairs)
        for unit in range(units):
            compiler.Entry(compiler.link([kernel], isa)[kernel])(0, address(table), unit, len(x))

    run(QuantiseBlocks(layout.format, layout.steps), len(x), result=rounded, x=x)
    run(Linear(layout, biased=False), 1, result=result, x=rounded, strips=strips, stream_strips=1)
    return result[:, :ROWS], gguf.dequantize(blocks, Kind[kind]).astype(np.float64)


@pytest.mark.parametrize(
    ("kind", "isa"),
    [(kind, FASTEST) for kind in BLOCK_TYPES] + [(k, i) for k in UNLIKE_KINDS for i in SLOWER],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_product_uses_the_files_own_weights(kind, isa, tmp_path):
    # Whole numbers, with 127 in each group and no pair's sum beyond it, are rounded to themselves.
    x = np.random.default_rng(1).integers(-63, 64, (15, COLUMNS)).astype(np.float32)
    x[0] = 63
    x[1] = -63
    x[:, 0::32] = 127
    x[:, 1::32] = 0
    result, weights = product(kind, isa, x, tmp_path)
    assert (abs(result - x @ weights.T) <= 2e-6 * (abs(x) @ abs(weights).T + 1)).all()


@pytest.mark.parametrize("kind", ["Q5_0", "Q5_K", "Q6_K", "Q8_0", "MXFP4"])
def test_the_largest_inputs_do_not_overflow(kind, tmp_path):
    x = np.float32([[1], [-1]]).repeat(COLUMNS, 1)
    result, weights = product(kind, FASTEST, x, tmp_path)
    assert (abs(result - x @ weights.T) <= 0.01 * abs(weights).sum(1)).all()


def test_outliers_do_not_swamp_their_neighbours(tmp_path):
    quiet = np.random.default_rng(2).normal(size=(15, COLUMNS)).astype(np.float32)
    x = quiet.copy()
    x[:, [40, 300]] = 3000, -100
    result, weights = product("Q4_0", FASTEST, x, tmp_path)
    assert np.linalg.norm(result - x @ weights.T) < 0.02 * np.linalg.norm(quiet @ weights.T)


def mixed(name):
    kinds = {"attn_k": Kind.Q5_1, "attn_v": Kind.Q8_0, "attn_output": Kind.F16}
    return kinds.get(name.split(".")[-2], Kind.MXFP4 if "exps" in name else Kind.Q4_0)


@pytest.fixture(scope="module", params=["qwen2", "llama", "gpt-oss"])
def mixed_file(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    shape = {"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2}
    source = tiny.write(folder / "model", request.param, **shape)
    return write_gguf(source, folder / "m.gguf", mixed)


def test_a_mix_of_types_computes_what_the_file_holds(mixed_file):
    expected = tiny.log_softmax(tiny.all_logits(load(mixed_file, backend="torch"), IDS))
    logits = tiny.all_logits(load(mixed_file, threads=1), IDS)
    assert tiny.divergence(expected, tiny.log_softmax(logits)) < 0.005
    model = load(mixed_file, threads=3)
    for length in (1, 3, 10, 11, 120):
        assert np.array_equal(model.cache.logits(IDS[:length]), logits[length - 1])


@pytest.mark.parametrize("mixed_file", ["gpt-oss"], indirect=True)
def test_a_first_start_imports_no_torch_and_stores_no_copy(mixed_file):
    script = (
        "import sys; from glasschat.engine import load;"
        f"load({str(mixed_file)!r}).generate('a').advance(); print('torch' in sys.modules)"
    )
    before = converted.copies()
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
    assert converted.copies().keys() <= before.keys()


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_a_strip_is_hardly_larger_than_its_blocks(kind):
    values, size = gguf.GGML_QUANT_SIZES[Kind[kind]]
    assert Layout(BLOCK_TYPES[kind].format, 256).strip_bytes <= 1.05 * 16 * size * 256 / values


def test_q4_shrinks_an_eight_bit_file_and_q8_leaves_a_four_bit_one(tmp_path):
    shape = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    source = tiny.write(tmp_path / "model", **shape, num_attention_heads=4)

    def sizes(kind):
        model = load(write_gguf(source, tmp_path / f"{kind.name}.gguf", kind), precision="q4")
        return [footprint(model.checkpoint, precision, 0) for precision in ("q8", "q4")]

    at_q8, at_q4 = sizes(Kind.Q8_0)
    assert at_q4 < 0.8 * at_q8
    at_q8, at_q4 = sizes(Kind.Q4_0)
    assert at_q4 == at_q8


@pytest.mark.parametrize(("odd", "converts"), [(Kind.TQ2_0, True), (Kind.F32, False)])
def test_a_matrix_of_another_type_is_converted_or_rounded(odd, converts, tmp_path):
    shape = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    source = tiny.write(tmp_path / "model", **shape, num_attention_heads=4)
    file = write_gguf(source, tmp_path / "m.gguf", lambda n: odd if "down" in n else Kind.Q4_0)
    expected = tiny.log_softmax(tiny.all_logits(load(file, backend="torch"), IDS))
    model = load(file)
    assert tiny.divergence(expected, tiny.log_softmax(tiny.all_logits(model, IDS))) < 0.005
    assert converted_path(model.checkpoint, "q4").exists() == converts
