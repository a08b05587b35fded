"""Progress of long work, as a bar on standard error or as calls to the user's function."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

_QUIET_SECONDS = 1.0
_LOG_INTERVAL_SECONDS = 2.0


@dataclass(frozen=True)
class Progress:
    stage: str
    """One of upload, generate, queued, setup, solve, done and download."""
    fraction: float
    """Of this stage, from 0 to 1. An estimate."""
    detail: str = ""


Reporter = Callable[[Progress], None]


@contextmanager
def reporting(choice: bool | Reporter) -> Iterator[Reporter]:
    """Gives the reporter for one piece of work. A bar appears only if the work lasts."""
    if not isinstance(choice, bool):
        yield choice
        return
    with tqdm(
        total=1.0,
        disable=not choice,
        delay=_QUIET_SECONDS,
        mininterval=0.1 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS,
        miniters=0,
        leave=False,
        bar_format="{desc} {percentage:3.0f}% |{bar:20}| {elapsed}{postfix}",
    ) as bar:

        def draw(progress: Progress) -> None:
            bar.set_description_str(f"quarkd: {progress.stage}", refresh=False)
            bar.set_postfix_str(progress.detail, refresh=False)
            # tqdm redraws only for a count that has not fallen, but each stage starts from 0.
            bar.n = bar.last_print_n = progress.fraction
            bar.update(0)

        yield draw


def share_of(report: Reporter, index: int, count: int) -> Reporter:
    """The reporter for one of `count` equal parts of a stage."""
    return lambda part: report(Progress(part.stage, (index + part.fraction) / count, part.detail))
