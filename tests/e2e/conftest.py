import os

import pytest

from harness import catalogs, mysql, redshift
from harness.emulator import Emulator
from harness.inbox import Inbox
from harness.postgres import Cluster, Database
from harness.project import Project
from harness.seaweedfs import SeaweedFS
from harness.transcript import Reader


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests, and those that need more tools")


def pytest_configure():
    if os.environ.get("AWS_EC2_METADATA_DISABLED") != "true" or "127.0.0.1" not in os.environ.get(
        "AWS_ENDPOINT_URL", ""
    ):
        raise pytest.UsageError("Use tests/run, which keeps every AWS client on this machine.")


def group_of(item):
    """Tests that share something costly to start go to one worker, in their order. The rest go to whichever is free."""
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    if any(definitions[-1].scope == "module" for definitions in fixtures):
        return item.path.stem
    return next((flavour for flavour in ["mariadb", "mysql"] if flavour in item.nodeid), None)


def mostly_waits(item):
    """A stack's tests wait for its schedule, and the long watch takes half an hour on any machine."""
    return item.path.name.startswith("test_stack") or "long_watch" in item.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that mostly wait start first. Single tests fill the gaps."""
    groups = {item: group_of(item) for item in items}
    for item, group in groups.items():
        if group:
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: (not mostly_waits(item), not groups[item]))


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("needs tests/run --full")


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.remove()


@pytest.fixture
def database(cluster):
    database = Database(cluster)
    yield database
    database.close()


@pytest.fixture
def project(tmp_path, database):
    return Project(tmp_path, database)


@pytest.fixture
def reader(tmp_path, cluster):
    """Of the manual. `init` names a source after its database, so this one has the name that the manual uses."""
    database = Database(cluster, name="shop")
    yield Reader(tmp_path, database)
    database.close()
    with cluster.connect("postgres") as admin:
        admin.execute("DROP DATABASE shop WITH (FORCE)")


@pytest.fixture(scope="session")
def mysql_servers():
    """By flavour. Each is started when it is first asked for."""
    servers = {}
    yield lambda flavour: servers.get(flavour) or servers.setdefault(flavour, mysql.Server(flavour))
    for server in servers.values():
        server.remove()


@pytest.fixture
def project_on(tmp_path, request, mysql_servers):
    """Takes `postgres`, `redshift`, a flavour of MySQL, or a server of the test's own."""

    def make(engine, captures=False):
        if engine == "postgres":
            database = request.getfixturevalue("database")
        elif engine == "redshift":
            database = redshift.Database(request.getfixturevalue("cluster"))
            request.addfinalizer(database.close)
        else:
            database = mysql.Database(mysql_servers(engine) if engine in mysql.FLAVOURS else engine)
            request.addfinalizer(database.close)
        if captures:
            database.allow_capture()
        return Project(tmp_path, database)

    return make


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    emulator = Emulator(tmp_path_factory.mktemp("emulator"))
    yield emulator
    emulator.stop()


@pytest.fixture(scope="module")
def catalog_server(tmp_path_factory):
    server = SeaweedFS(tmp_path_factory.mktemp("seaweedfs"))
    try:
        catalogs.make_table_bucket(server)
        yield server
    finally:
        server.stop()


@pytest.fixture(params=["rest", "s3_tables"])
def catalog(request, catalog_server):
    """Of each kind in turn, unless the test names one."""
    with catalogs.catalog_on(catalog_server, request.param) as catalog:
        yield catalog
