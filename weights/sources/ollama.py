"""The models in ollama's store, which is only ever read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from glasschat.weights.common.errors import CheckpointError, GlasschatError
from glasschat.weights.files import begins_with, read_json

LAYER_PREFIX = "application/vnd.ollama.image."
DEFAULT_HOST = "registry.ollama.ai"
DEFAULT_NAMESPACE = "library"


class OllamaModel(NamedTuple):
    name: str  # as `ollama list` shows it
    path: Path  # its manifest, which the GGUF readers take
    size: int


class Manifest(NamedTuple):
    name: str
    layers: dict[str, Path]  # blobs by kind: config, model, template, params, system…

    def blob(self, kind: str) -> Path:
        if kind not in self.layers:
            raise CheckpointError(
                f"ollama keeps no GGUF file for {self.name}, and its other kinds of model are "
                "not supported. Run it in ollama, and use --server."
            )
        if not self.layers[kind].is_file():
            raise self.damaged(f"lacks its {kind} layer, {self.layers[kind]}")
        return self.layers[kind]

    def damaged(self, problem: str) -> CheckpointError:
        return CheckpointError(
            f"ollama's copy of {self.name} {problem}. Pull or create it again with ollama."
        )


def read_manifest(path: Path) -> Manifest | None:
    """None, unless `path` is STORE/manifests/HOST/NAMESPACE/MODEL/TAG."""
    path = path.absolute()
    if path.parts[-5:-4] != ("manifests",) or begins_with(path, b"GGUF"):
        return None
    manifest = Manifest(_short_name(*path.parts[-4:]), {})
    try:
        content = read_json(path)
        digests = {
            layer["mediaType"].removeprefix(LAYER_PREFIX): layer["digest"]
            for layer in content["layers"] or []
        }
        digests["config"] = content.get("config", {}).get("digest")
        blobs = path.parents[4] / "blobs"
        layers = {kind: blobs / Path(d.replace(":", "-")).name for kind, d in digests.items() if d}
    except (CheckpointError, LookupError, TypeError, AttributeError) as error:
        raise manifest.damaged(f"has a damaged manifest, {path}") from error
    if "prompt" in layers:  # the older name
        layers.setdefault("template", layers["prompt"])
    return manifest._replace(layers=layers)


def _short_name(host: str, namespace: str, model: str, tag: str) -> str:
    if host.casefold() != DEFAULT_HOST:
        return f"{host}/{namespace}/{model}:{tag}"
    if namespace.casefold() != DEFAULT_NAMESPACE:
        return f"{namespace}/{model}:{tag}"
    return f"{model}:{tag}"


def _stores() -> list[Path]:
    if own := os.environ.get("OLLAMA_MODELS"):
        return [Path(own)]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]


def ollama_models() -> Iterator[OllamaModel]:
    for store in _stores():
        for path in sorted(store.glob("manifests/*/*/*/*")):
            with suppress(GlasschatError, OSError):
                if manifest := read_manifest(path):
                    yield OllamaModel(manifest.name, path, manifest.blob("model").stat().st_size)
