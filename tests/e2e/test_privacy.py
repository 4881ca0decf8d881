"""Masked values and erased keys are looked for in every object, decoded, and in every log."""

import hmac

import pytest

from harness.readers import holders

KEY = "a key of sixteen or more"
MASKS = {"email": "hash", "card": "keep_last(4)", "name": "keep_first(1)", "ssn": "drop", "born": "nullify"}
PEOPLE = "CREATE TABLE t (id int PRIMARY KEY, email text, card bigint, name text, ssn text, born date, n int)"
SECRETS = ["@private", "41111111", "ecretname", "ssn-0", "1961-01-01"]


class Watched:
    """Keeps all that the command logs."""

    def __init__(self, command):
        self.command, self.log = command, ""
        command.environment |= {"TIDEMARK_MASK_KEY": KEY, "TIDEMARK_LOG": "trace"}

    def __call__(self, *arguments, code=0):
        self.log += self.command.text("--json", *arguments, code=code)[1]

    def assert_gone(self, *values):
        assert "extracted" in self.log
        for value in values:
            assert not holders(self.command.lake, value) and value not in self.log


def person(number):
    return f"({number}, 'p{number}@private', 411111111111000{number}, 'Secretname', 'ssn-0{number}', '1961-01-01', 1)"


def masked(number):
    digest = hmac.new(KEY.encode(), f"p{number}@private".encode(), "sha256").hexdigest()
    return (number, digest, f"************000{number}", "S*********", None, 1)


@pytest.mark.parametrize(
    "entry", [{"cursor": "id"}, {"key": []}, {"strategy": "cdc"}, {"strategy": "cdc", "filter": "true"}], ids=str
)
def test_a_masked_value_reaches_no_object(project_on, entry):
    project = project_on("postgres", captures=True)
    checks = [{"column": "id", "max": 2, "action": "quarantine"}]
    project.create(f"{PEOPLE}; INSERT INTO t VALUES {person(1)}", mask=MASKS, checks=checks, **entry)
    watched = Watched(project)
    watched("run")
    project.database.sql(f"INSERT INTO t VALUES {person(2)}, {person(3)}")
    watched("run")
    watched("verify", code=1)
    assert project.rows() == [masked(1), masked(2)] and project.files("quarantine")
    watched.assert_gone(*SECRETS)
    assert holders(project.lake, masked(3)[1])

    project.environment["TIDEMARK_MASK_KEY"] += "!"
    assert "`mask` or its key has changed" in project.failure()
    del project.environment["TIDEMARK_MASK_KEY"]
    assert "needs a key" in project.failure()


def test_nor_does_one_from_a_file_even_in_a_bad_row(inbox):
    inbox.define(t={"mask": MASKS, "types": {"n": "int"}, "bad_rows": "50%"})
    row = "{0},p{0}@private,411111111111000{0},Secretname,ssn-0{0},1961-01-01,{1}\n".format
    header = "id,Email,card,name,SSN,born,n\n"
    inbox.drop("a.csv", header + row(1, 1) + row(2, 1) + row(3, "p3@private") + row(4, "1,2"))
    inbox.drop("b.csv", header + row(5, "p5@private"))
    watched = Watched(inbox)
    watched("run", code=1)
    assert inbox.rows() == [masked(1), masked(2)] and len(inbox.one("quarantine", "list")["quarantine"]) == 2
    watched.assert_gone(*SECRETS)


@pytest.mark.parametrize("mask", ["nullify", "drop"])
@pytest.mark.parametrize("pattern", ["email*", "e?ail", "{email,phone}"])
def test_a_pattern_that_would_miss_a_column_of_a_file_stops_the_table(inbox, pattern, mask):
    inbox.define(t={"mask": {pattern: mask}})
    inbox.drop("a.csv", "id,Email\n1,p1@private\n")
    for command in ["check", "run"]:
        assert "would leave the column `email` unmasked" in inbox.failure(command)
    assert not inbox.files("raw", "curated", "quarantine")
    inbox.define(t={"mask": {"email": "drop"}})
    inbox.load()
    assert inbox.rows() == [(1,)]


def test_so_does_one_that_is_added_after_the_column_was_loaded(inbox):
    inbox.load({"a.csv": "id,Email\n1,p1@private\n"})
    inbox.define(t={"mask": {"email*": "drop"}})
    for command in [["run"], ["mask", "t", "--yes"]]:
        assert "would leave the column `email` unmasked" in "".join(inbox.text(*command, code=1))


def test_a_header_that_looks_like_a_pattern_is_masked_by_its_name(inbox):
    inbox.define(t={"mask": {"Email*": "drop"}})
    for id in [1, 2]:
        inbox.load({f"{id}.csv": f"id,Email*,Email checked\n{id},p{id}@private,twice\n"})
    assert inbox.rows() == [(1, "twice"), (2, "twice")]


@pytest.mark.parametrize(
    "entry",
    [
        {"cursor": "id"},
        {"cursor": "id", "write": "append"},
        {"write": "history"},
        {"key": []},
        {"strategy": "full"},
        {"strategy": "cdc", "transform": {"derive": {"domain": "split_part(email, '@', 2)"}}},
    ],
    ids=str,
)
def test_a_mask_that_is_added_later_stops_the_table_until_what_is_stored_is_masked(project_on, entry):
    project = project_on("postgres", captures=True)
    entry = entry | {"checks": [{"column": "id", "min": 2, "action": "quarantine"}]}
    project.create(f"{PEOPLE}; INSERT INTO t VALUES {person(1)}", **entry)
    watched = Watched(project)
    watched("run")
    project.database.sql(f"INSERT INTO t VALUES {person(2)}, {person(3)}")
    watched("run")
    project.define(t=entry | {"mask": MASKS})
    assert "tidemark mask shop.t --yes" in project.failure()
    assert "permanently" in project.text("mask", "t", code=2)[1]
    for _ in range(2):
        watched("mask", "t", "--yes")
        watched.assert_gone(*SECRETS, "private")
    project.database.sql(f"INSERT INTO t VALUES {person(4)}")
    watched("run")
    assert [row[:6] for row in project.rows()] == [masked(2), masked(3), masked(4)]


def test_a_reload_is_no_way_round_that(project):
    project.create(f"{PEOPLE}; INSERT INTO t VALUES {person(1)}", retain={"raw": "0s"})
    watched = Watched(project)
    watched("run")
    watched("maintain")
    project.define(t={"mask": MASKS})
    assert "--reload" in project.text("mask", "t", "--yes", code=1)[1]
    watched("bookmark", "reset", "t", "--reload")
    assert "tidemark mask shop.t --yes" in project.failure()
    watched("mask", "t", "--yes")
    assert project.rows() == [masked(1)]
    watched.assert_gone(*SECRETS)


def test_files_that_are_gone_are_masked_too_and_keep_their_rows(inbox):
    entry = {"types": {"n": "int"}, "bad_rows": "50%"}
    inbox.define(t=entry)
    row = "{0},p{0}@private,411111111111000{0},Secretname,ssn-0{0},1961-01-01,{1}\n".format
    header = "id,Email,card,name,SSN,born,n\n"
    watched = Watched(inbox)
    inbox.load({"a.csv": header + row(1, 1), "b.csv": header + row(2, 1) + row(9, "p9@private")})
    (inbox.folder / "a.csv").unlink()
    inbox.define(t=entry | {"mask": MASKS})
    assert "tidemark mask shop.t --yes" in inbox.failure()
    watched("mask", "t", "--yes")
    watched.assert_gone(*SECRETS)
    inbox.load({"c.csv": header + row(3, 1)})
    assert inbox.rows() == [masked(1), masked(2), masked(3)]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [({"mask": {"emial": "hash"}}, "Did you mean `email`"), ({"mask": {"id": "hash"}}, "the key, the cursor")],
)
def test_a_mask_that_cannot_hold_stops_the_table(project, entry, cause):
    project.create(f"{PEOPLE}; INSERT INTO t VALUES {person(1)}", **entry)
    Watched(project)
    assert cause in project.failure() and not project.files("raw")


@pytest.mark.parametrize(
    "entry",
    [
        {"cursor": ["seq", "who"], "write": "history", "partition_by": "truncate(9, who)"},
        {"cursor": ["seq", "who"], "write": "append"},
        {"strategy": "hash", "batch_rows": 2},
        {"strategy": "cdc", "deletes": "flag", "transform": {"rename": {"who": "person"}}},
    ],
    ids=str,
)
def test_an_erased_key_is_nowhere_and_does_not_come_back(project_on, entry):
    project = project_on("postgres", captures=True)
    project.create(
        """CREATE TABLE t (who text PRIMARY KEY, note text, seq serial);
           INSERT INTO t VALUES ('ann', 'a'), ('zed', 'z'), ('bob', 'b'), ('forgotten', 'first secret')""",
        checks=[{"condition": "note NOT LIKE 'bad%'", "action": "quarantine"}],
        **entry,
    )
    watched = Watched(project)

    def change(note):
        project.database.sql(f"UPDATE t SET note = '{note}', seq = DEFAULT WHERE who = 'forgotten'")
        watched("run")

    watched("run")
    change("bad secret")
    change("last secret")
    assert {path.split("/")[0] for path in holders(project.lake, "forgotten")} >= {"raw", "curated", "quarantine"}
    assert "--yes" in project.text("erase", "t", "forgotten", code=2)[1]
    assert project.one("erase", "t", "forgotten", "--yes")["raw_rows"] == 3
    watched.assert_gone("forgotten", " secret")

    change("later secret")
    watched("rebuild", "t")
    watched("verify")
    watched("bookmark", "reset", "t", "--reload")
    watched("run")
    watched.assert_gone("forgotten", " secret")
    assert [row[0] for row in project.rows()] == ["ann", "bob", "zed"]


def test_an_erased_key_stays_out_of_files_that_are_read_again(inbox):
    inbox.define(t={"key": "id", "operation": "op", "types": {"n": "int"}, "bad_rows": "50%"})
    inbox.drop("a.csv", "id,n,op\n1,1,I\n987654321,2,I\n987654321,x,I\n")
    watched = Watched(inbox)
    watched("run")
    inbox.drop("b.csv", "id,n,op\n987654321,3,D\n2,2,D\n")
    watched("run")
    watched("erase", "t", 987654321, "--yes")
    watched.assert_gone("987654321")
    watched("bookmark", "reset", "t")
    watched("run")
    watched.assert_gone("987654321")
    assert inbox.rows() == [(1, 1, "I")]


def test_an_erasure_names_the_other_tables_that_are_loaded_from_the_same_one(project):
    project.database.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t); INSERT INTO t VALUES (1)")
    project.define(t={}, past={"table": "t", "write": "history"}, u={})
    project.sync()
    (warning,) = project.one("erase", "shop.t", 1, "--yes")["warnings"]
    assert warning.startswith("shop.past is loaded from the same table")
