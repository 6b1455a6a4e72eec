"""A machine with a chat model and a base model in each program's store."""

import json
import shutil

import pytest
from huggingface_hub import constants

from benchmarks.gguf_writer import write_gguf
from tests.support import tiny

CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"


@pytest.fixture
def stores(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # Windows' name for it
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    studio = tmp_path / ".lmstudio/models/me/tiny"
    blobs = tmp_path / "ollama/blobs"
    for place in (studio, blobs):
        place.mkdir(parents=True)
    for owner, kind in (("me", "chat"), ("you", "base")):
        repo = tmp_path / f"hub/models--{owner}--tiny"
        (repo / "refs").mkdir(parents=True)
        (repo / "refs/main").write_text("abc")
        snapshot = tiny.copy(folder, repo / "snapshots/abc")
        if kind == "base":
            (snapshot / "chat_template.jinja").unlink(missing_ok=True)
            tiny.edit_json(snapshot / "tokenizer_config.json", chat_template=None)
        shutil.copy(write_gguf(snapshot, tmp_path / f"{kind}.gguf"), studio / f"Studio-{kind}.gguf")
    for name, template in (("small", CHATML), ("plain", "{{ .Prompt }}")):
        shutil.copy(tmp_path / "base.gguf", blobs / f"sha256-{name}-model")
        (blobs / f"sha256-{name}-template").write_text(template)
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{name}-{kind}"}
            for kind in ("model", "template")
        ]
        manifests = tmp_path / "ollama/manifests/registry.ollama.ai/library" / name
        manifests.mkdir(parents=True)
        (manifests / "latest").write_text(json.dumps({"layers": layers}))
