"""Downloads from the Hugging Face hub, with our progress reports and our messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from httpx2 import HTTPError
from huggingface_hub import errors, hf_hub_download, model_info
from huggingface_hub.utils import logging
from tqdm import tqdm

from glasschat.weights.errors import CheckpointError
from glasschat.weights.formats import folder as layout
from glasschat.weights.formats.adapter import ADAPTER_CONFIG, ADAPTER_FILES
from glasschat.weights.progress import Progress, Reporter
from glasschat.weights.sources.locate import HubModel, Need, not_a_model, pick_gguf

LOOKUP_SECONDS = 30
REFUSALS = (401, 403, 404)


class Repository:
    def __init__(self, wanted: HubModel, report: Reporter) -> None:
        self._wanted, self._report = wanted, report
        logging.set_verbosity_error()  # its retry warnings would bury our one message
        report(Progress(f"Looking up {wanted.repo}", 0, 0))
        with self._explained():
            found = model_info(
                wanted.repo, revision=wanted.revision or "main", timeout=LOOKUP_SECONDS
            )
        self._files = [file.rfilename for file in found.siblings or ()]

    def download(self, need: Need) -> Path:
        if need is Need.ADAPTER:
            self._fetch_one_of([ADAPTER_CONFIG])
            return self._fetch_one_of(ADAPTER_FILES).parent
        ggufs = [name for name in self._files if name.endswith(".gguf")]
        if self._wanted.gguf or (ggufs and not set(layout.WEIGHT_ENTRIES) & set(self._files)):
            return self._fetch_gguf(ggufs)
        if Need.WEIGHTS in need:
            # Refuse an unsupported model before fetching gigabytes of it.
            layout.read_spec(self._fetch_one_of(["config.json"]).parent)
        for name in set(self._files) & {"config.json", *layout.OPTIONAL_FILES}:
            self._fetch(name)
        # The files that mark a download as complete come last.
        if Need.TOKENIZER in need:
            forms = layout.TOKENIZER_FORMS
            for name in next((form for form in forms if set(form) <= set(self._files)), forms[0]):
                folder = self._fetch_one_of([name]).parent
        if Need.WEIGHTS in need:
            folder = self._fetch_one_of(layout.WEIGHT_ENTRIES).parent
            for name in layout.weight_files(folder):
                if not (folder / name).exists():
                    self._fetch_one_of([name])
        return folder

    def _fetch_gguf(self, names: list[str]) -> Path:
        repo, wanted = self._wanted.repo, self._wanted.gguf
        if wanted and (name := pick_gguf(names, wanted)):
            return self._fetch(name)
        offered = ", ".join(Path(name).stem.replace(".", "-").rpartition("-")[2] for name in names)
        raise CheckpointError(
            f"Choose one of the GGUF files of {repo}, as {repo}:NAME. It has: {offered or 'none'}."
        )

    def _fetch_one_of(self, names: Sequence[str]) -> Path:
        for name in names:
            if name in self._files:
                return self._fetch(name)
        raise CheckpointError(f"{self._wanted.repo} has no {names[0]}. Choose another model.")

    def _fetch(self, name: str) -> Path:
        repo, revision, _ = self._wanted
        self._report(Progress(f"Downloading {name}", 0, 0, "bytes"))
        with self._explained():
            return Path(hf_hub_download(repo, name, revision=revision, tqdm_class=self._bar(name)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        repo, revision, _ = self._wanted
        try:
            yield
        except errors.HFValidationError as error:
            raise not_a_model(repo) from error
        except errors.GatedRepoError as error:
            raise CheckpointError(
                f"{repo} is gated. Accept its licence on huggingface.co, then run `hf auth login`."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise CheckpointError(f"{repo} has no revision {revision}. Check its name.") from error
        except (HTTPError, OSError) as error:
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in REFUSALS:
                raise CheckpointError(
                    f"The model {repo} was not found: it is not a folder here, and Hugging Face "
                    "has no such model that is open to you. Check the spelling."
                ) from error
            raise CheckpointError(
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
