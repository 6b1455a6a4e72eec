"""GGUF files, against their sources and the `gguf` package."""

import struct
import subprocess

import gguf
import numpy as np
import pytest

from benchmarks.gguf_writer import Kind, convert, write_file, write_gguf
from glasschat.engine import CheckpointError, Message, load
from glasschat.engine.footprint import footprint
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.formats import gguf_header, gguf_model
from tests.platforms.marks import needs_links
from tests.support import llama_cpp, tiny

IDS = tiny.random_ids(150)
CHAT = [Message("user", "Count to 12, naïvely:\n\n  1 2 3 🙂 don't stop")]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Wide enough for blocks of 256."""
    shape = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
    }
    return tiny.write(tmp_path_factory.mktemp("wide") / "model", **shape)


def test_f16_gives_the_ids_and_greedy_reply_of_its_source(smol, smol_gguf):
    ours = load(smol_gguf, backend="cpu")
    assert ours.info.precision == "exact"
    assert ours.document(tiny.PROSE) == smol.document(tiny.PROSE)
    replies = [m.generate(CHAT, temperature=0, max_tokens=48) for m in (ours, smol)]
    assert replies[0].prompt_ids == replies[1].prompt_ids
    assert [step.id for step in replies[0]] == [step.id for step in replies[1]]


@pytest.mark.parametrize(("kind", "precision"), [("Q8_0", "q8"), ("Q4_0", "q4"), ("Q4_K_M", "q4")])
def test_repacking_adds_no_more_than_q8_does(smol_gguf, llama_tool, tmp_path, kind, precision):
    subprocess.run(
        [llama_tool("llama-quantize"), smol_gguf, file := tmp_path / "m.gguf", kind],
        check=True,
        capture_output=True,
    )
    fast, dequantised = load(file, backend="cpu"), load(file, backend="cpu", precision="exact")
    ids, size = fast.document(tiny.PROSE)[:400], fast.tokenizer.size
    assert fast.info.precision == precision
    assert (
        tiny.divergence(
            *(tiny.log_softmax(tiny.all_logits(m, ids), size) for m in (dequantised, fast))
        )
        < 0.004
    )
    assert footprint(fast.checkpoint, precision, 0) < 1.05 * file.stat().st_size


def random_blocks(values, kind):
    """Any bytes are a block of some weights, and these keep the scales small and finite."""
    random = np.random.default_rng(values.shape)
    blocks = random.integers(0, 256, gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    return blocks & 0x9B if kind != Kind.IQ1_M else blocks & 0x3F


@pytest.mark.parametrize(
    "kind", [k for k in gguf.quants._type_traits if k != Kind.BF16], ids=lambda k: k.name
)
def test_every_type_that_the_package_dequantises_is_read(wide, tmp_path, kind):
    file = write_gguf(wide, tmp_path / "m.gguf", kind, random_blocks)
    tensor = open_checkpoint(file).tensors["0.mlp_out.weight"]
    expected = gguf.dequantize(random_blocks(np.empty((256, 512)), kind), kind)
    np.testing.assert_array_equal(tensor.floats(5, 70), expected[5:70])


@pytest.mark.parametrize("kind", [Kind.Q4_1, Kind.Q5_0, Kind.BF16], ids=lambda k: k.name)
def test_packed_groups_compute_what_the_file_holds(wide, tmp_path, kind):
    file = write_gguf(wide, tmp_path / "m.gguf", kind)
    expected = tiny.log_softmax(tiny.all_logits(load(file, backend="torch"), IDS), 407)
    logits = tiny.all_logits(model := load(file, backend="cpu"), IDS)
    assert tiny.divergence(expected, tiny.log_softmax(logits, 407)) < 0.002
    assert np.array_equal(model.cache.logits(IDS[:7]), logits[6])


def absurd_array(data):
    at = data.index(b"tokenizer.ggml.token_type") + len("tokenizer.ggml.token_type") + 8
    return data[:at] + struct.pack("<Q", 2**50) + data[at + 8 :]


def unknown_type(data):
    at = data.index(b"output_norm.weight") + len("output_norm.weight") + 4 + 8
    return data[:at] + struct.pack("<I", 200) + data[at + 4 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-5000], "truncated or damaged"),
        (lambda data: data[:300], "truncated or damaged"),
        (lambda data: data[:8] + struct.pack("<Q", 2**50) + data[16:], "absurd"),
        (absurd_array, "absurd"),
        (lambda data: data[:6], "truncated or damaged"),
        (unknown_type, "'output_norm.weight' as tensor type 200, which is not supported"),
        (lambda data: b"GGUF\1\0\0\0" + data[8:], "version 1, which is not supported"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian, which is not supported"),
        (lambda data: b"not" + data, "not a GGUF file"),
        (lambda data: data.replace(b"llama", b"mamba"), "general.architecture 'mamba'"),
        (lambda data: data.replace(b"gpt-2", b"other"), "--tokenizer"),
    ],
)
def test_a_broken_file_gets_a_clear_error(wide, tmp_path, damage, message):
    file = write_gguf(wide, tmp_path / "m.gguf")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(CheckpointError, match=message):
        load(file)


@pytest.mark.parametrize("alignment", [32, 256])
def test_a_header_is_read_as_the_gguf_package_reads_it(tmp_path, monkeypatch, alignment):
    monkeypatch.setattr(gguf_header, "READ_BYTES", 7)  # so that values straddle two reads
    writer = gguf.GGUFWriter(file := tmp_path / "m.gguf", "llama")
    writer.add_custom_alignment(alignment)
    for kind in gguf.GGUFReader.gguf_scalar_to_np:
        writer.add_key_value(kind.name, 1 if "U" in kind.name else -3, kind)
    writer.add_array("texts", ["", "猫", "a b" * 9])
    writer.add_array("numbers", [0.5, -2.0])
    writer.add_tensor("floats", np.ones((3, 5), np.float32))
    writer.add_tensor("blocks", np.ones((2, 68), np.uint8), raw_dtype=Kind.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    reference = gguf.GGUFReader(file)
    header = gguf_header.read_header(file)
    keys = (key for key in reference.fields if not key.startswith("GGUF."))
    assert header.fields == {key: reference.fields[key].contents() for key in keys}
    assert header.tensors == {
        tensor.name: (tensor.tensor_type.name, tensor.shape[::-1].tolist(), tensor.data_offset)
        for tensor in reference.tensors
    }


def test_a_cached_header_is_never_another_files(folder, tmp_path, monkeypatch):
    for module in (gguf_header, gguf_model):
        monkeypatch.setattr(module, "stamp", lambda path: f"the same for all of {tmp_path}")
    fields, tensors = convert(folder)
    for context in (512, 256, 256):
        file = write_file(tmp_path / "m.gguf", fields | {"llama.context_length": context}, tensors)
        assert open_checkpoint(file).spec.max_context == context
    monkeypatch.setattr(gguf_header, "_parse", None)  # an unchanged file is not parsed again
    assert open_checkpoint(file).spec.max_context == 256


def test_a_file_replaced_while_its_header_is_read_is_refused(folder, tmp_path, monkeypatch):
    parse = gguf_header._parse

    def parse_then_replace(path):
        entry = parse(path)
        write_gguf(folder, tmp_path / "new.gguf", Kind.F32).replace(path)
        return entry

    monkeypatch.setattr(gguf_header, "_parse", parse_then_replace)
    with pytest.raises(CheckpointError, match="changed while it was read"):
        load(write_gguf(folder, tmp_path / "m.gguf"))


@pytest.fixture
def split(llama_tool, folder, tmp_path):
    def into_parts(*options, name="tiny", size=15):
        whole = write_gguf(folder, tmp_path / "whole.gguf")
        tool = llama_tool("llama-gguf-split")
        llama_cpp.run(tool, "--split-max-tensors", str(size), *options, whole, tmp_path / name)
        return whole, sorted(tmp_path.glob(f"{name}-*.gguf"))

    return into_parts


@pytest.mark.parametrize("options", [[], ["--no-tensor-first-split"]])
def test_a_split_model_loads_from_any_part(split, options):
    whole, parts = split(*options)
    assert len(parts) >= 3
    expected = llama_cpp.our_logprobs(whole, IDS)
    for part in parts:
        np.testing.assert_array_equal(llama_cpp.our_logprobs(part, IDS), expected)
        checkpoint = open_checkpoint(part)
        assert (checkpoint.name, checkpoint.files) == ("tiny", tuple(parts))
        assert checkpoint.text == open_checkpoint(whole).text


@needs_links
def test_parts_may_be_links_to_files_of_other_names(split, tmp_path):
    whole, parts = split()
    for number, part in enumerate(parts):  # as in the Hugging Face cache
        part.symlink_to(part.rename(tmp_path / f"blob{number}"))
    assert open_checkpoint(parts[0]).spec == open_checkpoint(whole).spec


@pytest.mark.parametrize(("lost", "given"), [(0, 1), (2, 0)])
def test_a_missing_part_is_named(split, lost, given):
    _, parts = split()
    parts[lost].unlink()
    with pytest.raises(CheckpointError, match=f"{parts[lost].name} is missing"):
        load(parts[given])


def test_parts_that_do_not_belong_together_are_refused(split, tmp_path):
    _, parts = split()
    _, others = split(name="other", size=14)
    others[1].replace(parts[1])
    with pytest.raises(CheckpointError, match="do not make up one model"):
        load(parts[0])
    with pytest.raises(CheckpointError, match=r"one of 3 parts .* back their names"):
        load(parts[0].rename(tmp_path / "renamed.gguf"))
