"""Files in a local folder or an object store, each written whole or not at all."""

import contextlib
import os
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, urlsplit

from pyarrow import ArrowInvalid, fs

from masksweep.core.errors import MasksweepError, StoreError

T = TypeVar("T")
PARTIAL_SUFFIX = ".partial"


def locate(out: str | os.PathLike[str]) -> str:
    """An absolute path or a URI, which means the same in every process."""
    out = os.fspath(out)
    if "://" not in out:
        return str(Path(out).expanduser().resolve())
    parts = urlsplit(out)
    options = dict(parse_qsl(parts.query))
    if "@" in out.partition("?")[0] or options.keys() - {"endpoint_override", "region", "scheme"}:
        # The address is not repeated, because it may hold a secret.
        raise MasksweepError(
            "The run folder's URI holds credentials or an unknown option, which would reach "
            "logs. Give credentials in the environment, such as AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. The options are endpoint_override, region and scheme."
        )
    return out.rstrip("/")


class Folder:
    """With `patience`, the folder is known to exist, and a store that is full or away gets that
    many seconds to come back."""

    def __init__(self, out: str | os.PathLike[str], patience: float | None = None) -> None:
        self.location = locate(out)
        self.patience = patience
        if "://" in self.location:
            try:
                self._files, self._root = self._attempt(
                    "open", lambda: fs.FileSystem.from_uri(self.location)
                )
            except ArrowInvalid as error:
                raise StoreError(f"Cannot open {self.location}: {error}") from None
        else:
            self._files, self._root = fs.LocalFileSystem(), self.location
        self.is_local = isinstance(self._files, fs.LocalFileSystem)

    def address(self, name: str) -> str:
        """Where a user finds this file."""
        path, mark, options = self.location.partition("?" if "://" in self.location else "\0")
        return f"{path}/{name}{mark}{options}"

    def read(self, name: str) -> bytes | None:
        """The file's content, or None where there is no such file."""

        path = f"{self._root}/{name}"

        def read_whole() -> bytes | None:
            try:
                while True:
                    with self._files.open_input_file(path) as file:
                        content = file.read()
                    # An object store gives size and content apart, and the file may change between.
                    if self.is_local or self._files.get_file_info(path).size == len(content):
                        return content
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._attempt(f"read {name} in", read_whole)

    def write(self, name: str, content: bytes) -> None:
        publish = self._rename_into_place if self.is_local else self._upload
        self._attempt(f"write {name} to", lambda: publish(f"{self._root}/{name}", content))

    def remove(self, name: str) -> None:
        def remove_file() -> None:
            with contextlib.suppress(FileNotFoundError):
                self._files.delete_file(f"{self._root}/{name}")

        self._attempt(f"remove {name} from", remove_file)

    def list(self, directory: str = "") -> list[str]:
        """The names directly inside a directory, which need not exist."""
        selector = fs.FileSelector(f"{self._root}/{directory}".rstrip("/"), allow_not_found=True)
        entries = self._attempt("list", lambda: self._files.get_file_info(selector))
        return sorted(entry.base_name for entry in entries)

    def _upload(self, path: str, content: bytes) -> None:
        def whole() -> None:
            with self._files.open_output_stream(path, compression=None) as stream:
                stream.write(content)

        # Closing a stream publishes whatever it has had. No signal interrupts another thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(whole).result()

    @staticmethod
    def _rename_into_place(path: str, content: bytes) -> None:
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _attempt(self, action: str, operation: Callable[[], T]) -> T:
        deadline = time.monotonic() + (self.patience or 0)
        while True:
            try:
                if self.patience is not None and "://" not in self.location:
                    Path(self.location).stat()  # or a write would make it anew, under a lost mount
                return operation()
            except OSError as error:
                if time.monotonic() >= deadline:
                    raise StoreError(f"Cannot {action} {self.location}: {error}") from None
                time.sleep(0.5)
