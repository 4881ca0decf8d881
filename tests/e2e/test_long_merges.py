"""A merge and a compaction that outlast an invocation of the zone processor."""

import time

import pytest

from harness.functions import Functions
from harness.runtime import meddling

pytestmark = pytest.mark.full

FILES = 60


@pytest.fixture
def functions(emulator, project):
    return Functions(emulator, project)


@pytest.mark.parametrize("write", ["merge", "history"])
def test_a_merge_of_over_five_invocations_finishes_and_is_never_seen_in_part(functions, write):
    def read_slowly(request):
        if request.command == "GET" and "/curated/shop/orders/data/" in request.path:
            time.sleep(0.4)

    def changed():
        current = "v = 1 AND _tm_current = true" if write == "history" else "v = 1"
        return sorted(functions.curated().scan(current).to_arrow()["id"].to_pylist())

    functions.sql("CREATE TABLE orders (id int PRIMARY KEY, v int, part bigint)")
    functions.apply(orders={"partition_by": "part", "write": write})
    functions.load(f"INSERT INTO orders SELECT n, 0, n % {FILES} FROM generate_series(1, 3000) n")
    functions.sql("UPDATE orders SET v = 1 WHERE id % 500 = 250; DELETE FROM orders WHERE id = 1500")
    functions.result("extractor")
    functions.queued("PROCESS")

    invocations = 0
    with meddling(functions.emulator.url, lambda *_: None, before=read_slowly) as slow:
        while not changed():
            assert len(functions.curated().snapshots()) == 1 + (invocations > 2)
            functions.result("zone-processor", endpoint=slow, seconds=6)
            invocations += 1
            assert invocations < 30, functions.log
            if invocations == 3:
                # Another engine adds a row of a key that the batch deletes.
                table = functions.curated()
                table.append(table.scan("id = 1500").to_arrow())
    assert invocations > 5 and len(functions.queued("PROCESS")) >= 5
    assert changed() == [250, 750, 1250, 1750, 2250, 2750]
    current = functions.curated().scan("_tm_current = true" if write == "history" else "true").to_arrow()
    functions.project.assert_holds(current.select(["id", "v", "part"]), "orders")
    assert not any(key.startswith("scratch/") for key in functions.objects())


def test_a_compaction_goes_on_in_the_next_invocation(functions):
    noise = "(SELECT string_agg(md5(n::text || part), '') FROM generate_series(1, 200) part)"
    functions.sql("CREATE TABLE orders (id int PRIMARY KEY, v text)")
    functions.apply(orders={"partition_by": "truncate(1000, id)"})
    functions.load(f"INSERT INTO orders SELECT n, {noise} FROM generate_series(0, 5999) n")
    functions.load("DELETE FROM orders WHERE id % 4 = 0")
    functions.edit_record("curated", tended_at="2001-01-01T00:00:00Z")
    invocations, tasks = 0, [{"table": "shop.orders"}]
    while tasks:
        functions.result("zone-processor", tasks[0], seconds=9)
        invocations, tasks = invocations + 1, functions.queued("PROCESS")
    assert invocations > 1 and not any(task.delete_files for task in functions.curated().scan().plan_files())
    functions.assert_equal()
