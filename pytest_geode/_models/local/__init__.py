"""The embedded model, which runs on the CPU with no key: fetching its weights and serving them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from pytest_geode._project.config import ModelSettings
from pytest_geode._project.files import MEGABYTE, exclusive
from pytest_geode.errors import GeodeError, count

_SERVER = Path(__file__).with_name("server.py")

Say = Callable[[str], None]

_FORMAT = 1
"""Part of a converted file's name. Raise it when the conversion changes."""
_EXTRA = ("gguf", "huggingface_hub", "xllamacpp")
_SMALL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
_REPORT_EVERY = 3.0


@contextmanager
def serve(settings: ModelSettings, wanted: int, say: Say) -> Iterator[list[str]]:
    """Run `wanted` one-thread servers on loopback, at most one a core; yield their base URLs."""
    require_extra()
    path = settings.file or converted(settings.model, say)
    servers = max(1, min(wanted, cores()))
    say(f"starting {count(servers, 'server')} for {settings.model}")
    with ExitStack() as stack:
        started = [stack.enter_context(_start(path)) for _ in range(servers)]
        yield [base_url() for base_url in started]


def cores() -> int:
    """The cores that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def _start(path: Path) -> Iterator[Callable[[], str]]:
    """Yields a function that waits for the server's URL, so that servers load side by side."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", _SERVER, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # Out of reach of the terminal's Ctrl-C, after which audits in flight still finish.
            start_new_session=True,
        ) as process,
    ):

        def base_url() -> str:
            for line in process.stdout or ():
                if line.startswith("http://"):
                    return f"{line.strip()}/v1"
            log.seek(0)
            raise GeodeError(
                f"the model server could not load {path}. Check `model`, or delete the file if it "
                f"is a damaged conversion. The server's last words:\n{log.read()[-1000:]}"
            )

        try:
            yield base_url
        finally:
            process.kill()


def require_extra() -> None:
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise GeodeError(
            f'api = "local" needs the [local] extra ({missing[0]} is missing). In a clone of '
            "pytest-geode, run: pip install '.[local]'"
        )


def converted(model: str, say: Say) -> Path:
    """The GGUF file of the model with this Hugging Face name."""
    folder = Path(os.environ.get("GEODE_CACHE") or user_cache_path("pytest-geode"))
    path = folder / f"{model.replace('/', '--')}.q8_0.v{_FORMAT}.gguf"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            waiting = f"waiting for another run that is preparing {model}"
            with exclusive(path.with_suffix(".lock"), lambda: say(waiting)):
                _make_once(model, path, say)
    except OSError as error:
        raise GeodeError(
            f"cannot write the converted model to {path.parent}: {error}. Make room there, or "
            "set GEODE_CACHE to another folder."
        ) from None
    return path


def _make_once(model: str, path: Path, say: Say) -> None:
    from pytest_geode._models.local.convert import convert, require_supported

    if path.exists():
        return
    partial = path.with_suffix(".partial")
    try:
        folder = _download(model, _SMALL_FILES, say)
        require_supported(folder, model)
        _download(model, ["model.safetensors"], say)
        say(f"converting {model} to 8 bits, once, into {path.parent}")
        convert(folder, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _download(model: str, names: list[str], say: Say) -> Path:
    """The folder, in Hugging Face's own cache, that now holds these files."""
    from huggingface_hub import hf_hub_download

    progress = _progress(model, say)
    try:
        paths = [hf_hub_download(model, name, tqdm_class=progress) for name in names]
    except Exception as error:  # the client raises its own, its transport's and the system's
        cause = str(error).strip().partition("\n")[0]
        raise GeodeError(
            f"cannot download {model} from huggingface.co: {cause} Check the name and the "
            "network, or set `model` to the path of a .gguf file."
        ) from None
    return Path(paths[0]).parent


def _progress(model: str, say: Say) -> Any:
    """A progress bar that draws nothing, and reports large files as lines that suit a CI log."""
    from huggingface_hub.utils.tqdm import tqdm

    class DownloadLines(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self._due = 0.0

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if (self.total or 0) > 20 * MEGABYTE and time.monotonic() >= self._due:
                self._due = time.monotonic() + _REPORT_EVERY
                done, total = self.n / MEGABYTE, self.total / MEGABYTE
                say(f"downloading {model}: {done:.0f} of {total:.0f} MB")

    return DownloadLines
