"""Random histories on real servers. TIDEMARK_SEED moves them all to other seeds."""

import os
import shutil

import pytest

from harness import mysql, postgres
from harness.histories import History
from harness.project import Project

ENGINES = ["postgres", *mysql.FLAVOURS]
FIRST_SEED = int(os.environ.get("TIDEMARK_SEED", 0))


@pytest.fixture
def failures_of(request, tmp_path, mysql_servers):
    def tell(engine, seeds, **options):
        for seed in seeds:
            if engine == "postgres":
                database = postgres.Database(request.getfixturevalue("cluster"))
            else:
                database = mysql.Database(mysql_servers(engine))
            database.allow_capture()
            (folder := tmp_path / str(seed)).mkdir()
            history = History(Project(folder, database), FIRST_SEED + seed, **options)
            try:
                history.tell()
                shutil.rmtree(folder)
            except AssertionError as failure:
                yield str(failure)
            history.close()

    return tell


@pytest.mark.parametrize("engine", ENGINES)
def test_a_few_histories_end_equal(failures_of, engine):
    assert not (failures := list(failures_of(engine, range(3)))), "\n\n".join(failures)


@pytest.mark.full
@pytest.mark.parametrize("fifty", range(14))
@pytest.mark.parametrize("engine", ENGINES)
def test_2100_histories_end_equal(failures_of, engine, fifty):
    first = 1000 * (1 + ENGINES.index(engine)) + 50 * fifty
    assert not (failures := list(failures_of(engine, range(first, first + 50)))), "\n\n".join(failures)


@pytest.mark.full
@pytest.mark.parametrize("engine", ENGINES)
def test_some_end_wrong_without_the_fingerprint(failures_of, engine):
    assert any("missing" in failure for failure in failures_of(engine, range(300), keeps_fingerprints=False))
