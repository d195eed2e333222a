"""A progress bar, shown on a terminal only."""

import datetime
import shutil
import sys
import time

_REDRAW_SECONDS = 0.1
_BAR_CHARS = 20


class ProgressBar:
    def __init__(self, title: str, done: int, total: int, enabled: bool) -> None:
        self._title, self._done_before, self._done, self._total = title, done, done, total
        self._enabled = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._start = self._drawn = time.monotonic()

    def show(self, done: int) -> None:
        self._done = done
        if self._enabled and time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._draw()

    def _draw(self, end: str = "") -> None:
        self._drawn = time.monotonic()
        filled = _BAR_CHARS * self._done // max(self._total, 1)
        line = f"[{'#' * filled:<{_BAR_CHARS}}] {self._done:,}/{self._total:,}"
        if self._done > self._done_before:
            rate = (self._done - self._done_before) / (self._drawn - self._start)
            line += f", {rate:,.1f}/s, {datetime.timedelta(seconds=round((self._total - self._done) / rate))} left"
        line = f"{line}  {self._title}"[: shutil.get_terminal_size().columns - 1]
        print(f"\r{line}\x1b[K", end=end, file=sys.stderr, flush=True)

    def __enter__(self) -> "ProgressBar":
        if self._enabled:
            self._draw()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._enabled:
            self._draw("\n")
