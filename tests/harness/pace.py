"""Keeps the writers of a test from outrunning the runs that follow them."""

import itertools
import threading


class Pace:
    """On a busy machine, writers at full speed would leave each run more to read than the one before.
    So after `quota` transactions they keep theirs open ten times as long, until the next run starts."""

    def __init__(self, quota: int) -> None:
        self.quota = quota
        self.calm = threading.Event()
        self.renew()

    def renew(self) -> None:
        self.transactions = itertools.count()

    def hold(self, seconds: float) -> None:
        self.calm.wait(seconds if next(self.transactions) < self.quota else seconds * 10)
