"""A client that freezes itself in the middle of a stage. Usage: ADDRESS GAUGE_FILE STAGE."""

import signal
import sys

import numpy as np

import quarkd
from support import CLOVER


def main(address: str, file: str, stage: str) -> None:
    armed = False

    def freeze(progress: quarkd.Progress) -> None:
        if armed and stage in (progress.stage, "stream"):
            signal.raise_signal(signal.SIGSTOP)

    with quarkd.connect(address, progress=freeze) as client:
        gauge = client.load_gauge(file)
        armed = True
        if stage == "upload":
            client.upload_gauge(np.broadcast_to(np.eye(3), (16, 16, 16, 16, 4, 3, 3)))
        elif stage == "solve":
            gauge.solve(quarkd.Wilson(mass=0.2), [quarkd.Point()] * 5000, fetch=False)
        elif stage == "download":
            gauge.propagator(CLOVER)
        else:  # The solutions that it never reads are far more than a socket holds.
            gauge.solve(CLOVER, [quarkd.Point()] * 10)


if __name__ == "__main__":
    main(*sys.argv[1:])
