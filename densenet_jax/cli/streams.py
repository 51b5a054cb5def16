"""Standard streams that may be closed or full, and that must never cost a run."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


class ForgivingStream:
    """Passes text on to a stream. If that fails, it remembers the error and does not raise it."""

    def __init__(self, stream: TextIO | None) -> None:
        """Python gives None for a standard stream that was closed when the process started."""
        self._stream = stream or open(os.devnull, "w")  # noqa: PTH123, SIM115
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        """Write if that is possible.

        Args:
            text: What to write.

        Returns:
            Its length.
        """
        try:
            self._stream.write(text)
        except OSError as error:
            self.error = error
        return len(text)

    def flush(self) -> None:
        """Flush if that is possible."""
        try:
            self._stream.flush()
        except OSError as error:
            self.error = error

    def finish(self) -> None:
        """Flush, and drop what cannot be written. Python would complain of it as it exits."""
        self.flush()
        if self.error:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def forgive_streams() -> Iterator[ForgivingStream]:
    """Replace standard output and standard error with streams that never raise.

    Yields:
        The standard output, whose `error` tells whether any of it was lost.
    """
    # A closed stream's number would go to the next file that is opened, and the messages of JAX's
    # own code would then be written into that file.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    results, notes = ForgivingStream(sys.stdout), ForgivingStream(sys.stderr)
    try:
        with redirect_stdout(cast(TextIO, results)), redirect_stderr(cast(TextIO, notes)):
            yield results
    finally:
        results.finish()
        notes.finish()
