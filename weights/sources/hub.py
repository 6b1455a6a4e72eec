"""Downloads from the Hugging Face hub, with our progress reports and our messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from httpx2 import HTTPError
from huggingface_hub import (
    constants,
    errors,
    get_session,
    hf_hub_download,
    hf_hub_url,
    model_info,
    set_client_factory,
)
from huggingface_hub.utils import (  # type: ignore[attr-defined]  # documented, but not listed
    build_hf_headers,
    hf_raise_for_status,
    logging,
)
from tqdm import tqdm

from glasschat.weights.common.atomic import replacing
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.formats import layout
from glasschat.weights.formats.adapter_config import AdapterConfig
from glasschat.weights.formats.gguf_header import Header
from glasschat.weights.proxies import ProxyError
from glasschat.weights.sources.hub_cache import metadata_path, remember_listing
from glasschat.weights.sources.hub_client import hub_client
from glasschat.weights.sources.names import HubModel, is_gguf, not_a_model, short_name
from glasschat.weights.sources.outline import Check, outline_folder, outline_gguf
from glasschat.weights.sources.selection import Need, select_files
lazy from glasschat.weights.sources.gguf_metadata import header_of, without_tensors

LOOKUP_SECONDS = 30
REFUSALS = (401, 403, 404)

set_client_factory(hub_client)
# Windows lets few users make links. The cache works without, so there is nothing to warn of.
constants.HF_HUB_DISABLE_SYMLINKS_WARNING = True


class HubUnavailableError(CheckpointError):
    """The hub did not hand over the model, through no fault of the model's files."""


class Repository:
    def __init__(self, wanted: HubModel, report: Reporter, seconds: float = LOOKUP_SECONDS) -> None:
        self._wanted = wanted
        self._report = report
        logging.set_verbosity_error()  # its retry warnings would bury our one message
        report(Progress(f"Looking up {wanted.repo}", 0, 0))
        with self._explained():
            found = model_info(wanted.repo, revision=wanted.revision or "main", timeout=seconds)
        self.commit = found.sha
        self.files = [file.rfilename for file in found.siblings or ()]

    def download(self, need: Need, check: Check | None = None) -> Path:
        """Returns the model's folder, or its first GGUF file."""
        names = select_files(self.files, self._wanted, need)
        if is_gguf(names[0]) and need is Need.TOKENIZER:
            return self._fetch_metadata(names[0])
        if is_gguf(names[0]) and check:
            outline = outline_gguf([self._fetch_header(name) for name in names])
            if outline:
                check(short_name(self._wanted), outline)
        first = self.fetch(names[0])
        remember_listing(first.parents[names[0].count("/")], self.files)
        # Refuse what is not supported before fetching gigabytes of it.
        if first.name == layout.CONFIG and Need.WEIGHTS in need:
            outline = outline_folder(first.parent)
            if check:
                check(short_name(self._wanted), outline)
        if first.name == layout.ADAPTER_CONFIG and need is not Need.TOKENIZER:
            AdapterConfig(first.parent)
        for name in names[1:]:
            self.fetch(name)
        if names[-1].endswith(".index.json"):
            for shard in layout.weight_files(first.parent):
                if not (first.parent / shard).exists():
                    self.fetch(str(PurePosixPath(self._wanted.subfolder, shard)))
        return first if is_gguf(names[0]) else first.parent

    def fetch(self, name: str) -> Path:
        wanted = self._wanted
        if name not in self.files:
            raise CheckpointError(f"{wanted.repo} has no {name}. Choose another model.")
        self._report(Progress(f"Downloading {name}", 0, 0, "bytes"))
        with self._explained():
            bar = self._bar(name)
            return Path(
                hf_hub_download(wanted.repo, name, revision=wanted.revision, tqdm_class=bar)
            )

    def _fetch_metadata(self, name: str) -> Path:
        self._report(Progress(f"Downloading the tokenizer of {name}", 0, 0, "bytes"))
        with self._streaming(name) as chunks:
            content = without_tensors(chunks)
        path = metadata_path(self._wanted)
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
        return path

    def _fetch_header(self, name: str) -> Header:
        self._report(Progress(f"Reading the header of {name}", 0, 0))
        with self._streaming(name) as chunks:
            return header_of(chunks, Path(self._wanted.repo, name))

    @contextmanager
    def _streaming(self, name: str) -> Iterator[Iterator[bytes]]:
        """A GGUF file, for reading only its start."""
        url = hf_hub_url(self._wanted.repo, name, revision=self._wanted.revision)
        with (
            self._explained(),
            get_session().stream(
                "GET", url, headers=build_hf_headers(), timeout=LOOKUP_SECONDS
            ) as response,
        ):
            hf_raise_for_status(response)
            try:
                yield response.iter_bytes()
            except (ValueError, RecursionError) as error:
                raise CheckpointError(
                    f"{name} of {self._wanted.repo} cannot be read ({error}). Choose another model."
                ) from error

    @contextmanager
    def _explained(self) -> Iterator[None]:
        repo = self._wanted.repo
        try:
            yield
        except ProxyError as error:
            raise HubUnavailableError(str(error)) from error
        except errors.HFValidationError as error:
            raise not_a_model(repo) from error
        except errors.GatedRepoError as error:
            raise HubUnavailableError(
                f"{repo} is gated. Accept its licence on huggingface.co, then run `hf auth login`."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise HubUnavailableError(
                f"{repo} has no revision {self._wanted.revision}. Check its name."
            ) from error
        except (HTTPError, OSError) as error:
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in REFUSALS:
                raise HubUnavailableError(
                    f"The model {repo} was not found: it is not a folder here, `glasschat models` "
                    "does not list it, and Hugging Face has no such model that is open to you. "
                    "Check the spelling."
                ) from error
            raise HubUnavailableError(
                f"Cannot download {repo} from Hugging Face ({str(error) or 'no answer':.150}). "
                "Check the network and the free disk space, then try again."
            ) from error

    def _bar(self, name: str) -> Any:
        report = self._report

        class Reporting(tqdm):  # type: ignore[type-arg]
            """Counts as tqdm does, and draws nothing."""

            def __init__(self, **options: Any) -> None:
                super().__init__(total=options["total"], disable=True)
                self.n = options.get("initial", 0)

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                report(Progress(f"Downloading {name}", int(self.n), int(self.total or 0), "bytes"))

        return Reporting
