"""Run by tests/released/make."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.emulator import Emulator
from harness.postgres import Cluster, Database
from harness.released import FIRST, SECOND, Lake, StackLake, local_lake


def at_rest(lake: Lake) -> None:
    for change in [FIRST, SECOND]:
        lake.change(change)
        lake.load()


def mid_load(lake: Lake) -> None:
    lake.change(FIRST)
    lake.load_a_part()


def main() -> None:
    with ExitStack() as cleanup:

        def folder() -> Path:
            return Path(cleanup.enter_context(TemporaryDirectory()))

        cleanup.callback((cluster := Cluster()).remove)
        cleanup.callback((emulator := Emulator(folder())).stop)
        for scenario, leave in [("at-rest", at_rest), ("mid-load", mid_load)]:
            with local_lake(folder(), Database(cluster)) as local:
                for lake in [local, StackLake(folder(), Database(cluster), emulator, scenario)]:
                    leave(lake)
                    lake.pack(scenario)


if __name__ == "__main__":
    main()
