"""PostgreSQL as teams run it: shared databases, roles, poolers, standbys and failover. Each server is a real one."""

import re
import runpy
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import stress
from checkpoints import checkpoint_of, noise, write_model
from graphs import EXAMPLE, ROOT, commit, commit_unchecked, graph_def, refused
from nights import trained, with_constant
from servers import PgBouncer, Postgres, find_program, url_of, wait_until

import gstore
from gstore.sql.tables import ALL_TABLES

psycopg = pytest.importorskip("psycopg")


def needs(program):
    return pytest.mark.skipif(not find_program(program), reason=f"{program} is not installed")


pytestmark = [needs("initdb"), pytest.mark.slow]


@pytest.fixture(scope="module")
def server():
    with Postgres() as started:
        yield started.create()


@pytest.fixture(scope="module")
def pooler(server):
    with PgBouncer() as started:
        yield started.front(server)


class Database:
    def __init__(self, server, options=""):
        self.name = f"d{uuid.uuid4().hex}"
        self.url = url_of(server, database=self.name)
        server.sql(f"CREATE DATABASE {self.name} TEMPLATE template0 {options}")

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def with_path(self, search_path):
        return f"{self.url}&options=-csearch_path%3D{search_path}"

    def signal(self, action, where="true"):
        """Cancel or terminate gstore's sessions. Returns whether there were any."""
        sessions = f"pg_stat_activity WHERE application_name = 'gstore' AND datname = '{self.name}' AND {where}"
        return bool(self.sql(f"SELECT pg_{action}_backend(pid) FROM {sessions}"))

    def make_format_1(self, schema="public"):
        first = runpy.run_path(str(next(ROOT.glob("migrations/versions/0001*.py"))))
        for view in ("v_nodes", "v_edges", "v_attrs"):
            self.sql(f"SET search_path = {schema}; CREATE OR REPLACE VIEW {view} AS {first['VIEWS'][view]}")
        self.sql(f"DROP INDEX {schema}.name_references_opened")
        self.sql(f"CREATE INDEX revisions_by_time ON {schema}.revisions (graph, time, number)")
        later_tables = ["store_identity", "blob_pieces", "tensor_chunks", "unused_objects", "notes"]
        later_tables += [table for table in ALL_TABLES if table.is_derived]
        for table, column in (("graphs", "notes_seal"), ("blobs", "state"), ("blob_chunks", "encoded")):
            self.sql(f"ALTER TABLE {schema}.{table} DROP COLUMN {column}")
        for table in later_tables:
            self.sql(f"DROP TABLE {schema}.{table} CASCADE")
        self.sql(f"UPDATE {schema}.alembic_version SET version_num = '0001'")


@pytest.fixture
def database(server):
    return Database(server)


def load(url, name="g"):
    with gstore.open(url) as store:
        store.load(name, graph_def("a"))


def graphs_in(url):
    with gstore.open(url) as store:
        assert [name for (name,) in store.sql("SELECT DISTINCT graph FROM v_nodes ORDER BY 1")] == list(store.verify())
        return list(store)


@pytest.mark.parametrize("versions", [[], [("theirs",)]])
def test_another_programs_version_table_is_left_alone(database, versions):
    database.sql("CREATE SCHEMA mine; CREATE TABLE alembic_version (version_num text)")
    for (version,) in versions:
        database.sql(f"INSERT INTO alembic_version VALUES ('{version}')")
    load(database.with_path("mine,public"))
    assert graphs_in(database.with_path("mine,public")) == ["g"]
    with refused("not_a_store", "'alembic_version'", "schema of its own"):
        gstore.open(database.url)
    assert database.sql("SELECT * FROM alembic_version") == versions


def test_each_schema_has_its_own_store_and_locks(database):
    database.sql('CREATE SCHEMA "Odd%""name"')
    mine = database.with_path("%22Odd%25%22%22name%22,public")
    load(database.url, "theirs")
    load(database.url)
    load(mine)
    assert (graphs_in(mine), graphs_in(database.url)) == (["g"], ["g", "theirs"])
    with gstore.open(database.url) as theirs, gstore.open(mine, timeout=0) as store, theirs["g"].mutate():
        assert commit_unchecked(store["g"], ("set_op", "a", "X")).revision == 2


def test_a_roles_new_schema_neither_hides_the_store_nor_splits_its_lock(database):
    load(database.url)
    with gstore.open(database.url) as earlier, ThreadPoolExecutor() as other_thread:
        database.sql("CREATE SCHEMA gstore")
        with gstore.open(database.url, timeout=0) as later, earlier["g"].mutate(), refused("busy"):
            assert later == earlier
            other_thread.submit(later["g"].tag, "v1").result()


def test_a_search_path_without_a_schema_is_named(database):
    with refused("no_store", "'absent'", "create the schema"):
        gstore.open(database.with_path("absent"))


def test_a_first_format_store_whose_version_went_to_another_schema_is_upgraded(database):
    database.sql("CREATE SCHEMA mine")
    load(database.with_path("mine"))
    database.make_format_1("mine")
    database.sql("ALTER TABLE mine.alembic_version SET SCHEMA public")
    assert gstore.upgrade(database.with_path("mine,public"))
    assert graphs_in(database.with_path("mine,public")) == ["g"]
    assert database.sql("SELECT * FROM public.alembic_version") == [("0001",)]


def test_a_reading_role_cannot_upgrade_and_reads_once_the_owner_has(server, database):
    load(database.url)
    database.make_format_1()
    role = f"reader_{database.name}"
    database.sql(f"REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE ROLE {role} LOGIN")
    database.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    as_reader = url_of(server, database=database.name, user=role)
    with refused("read_only"):
        gstore.upgrade(as_reader)
    gstore.upgrade(database.url)
    load(database.url, "h")
    assert graphs_in(as_reader) == ["g", "h"]
    with gstore.open(as_reader) as store, refused("read_only"):
        commit_unchecked(store["g"], ("set_op", "a", "X"))


def test_a_writing_role_of_format_1_can_store_tensors_after_the_upgrade(server, database, tmp_path):
    load(database.url)
    database.make_format_1()
    role = f"Writer-{database.name}"
    database.sql(f'CREATE ROLE "{role}" LOGIN')
    for objects in ("TABLES", "SEQUENCES"):
        database.sql(f'GRANT ALL ON ALL {objects} IN SCHEMA public TO "{role}"')
    gstore.upgrade(database.url)
    with gstore.open(url_of(server, database=database.name, user=role)) as store:
        assert checkpoint_of(store.load("model", write_model(tmp_path, w=noise(0)), metadata={"a": 1})).read("w").any()
        store.drop("model")
    assert database.sql("SELECT count(*) FROM blob_pieces") == [(0,)]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_no_store_is_made_in_another_encoding(server, encoding):
    database = Database(server, f"ENCODING '{encoding}'")
    with refused("unsupported", encoding, "UTF8"):
        gstore.open(database.url)
    assert database.sql("SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_a_server_that_is_too_old_is_refused(database, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 110_022)
    with refused("unsupported", "PostgreSQL 11", "12 or later"):
        gstore.open(database.url)


def test_a_store_that_is_rebuilt_under_an_open_one_is_noticed(database):
    load(database.url)
    with gstore.open(database.url) as store:
        graph = store["g"]
        view = graph.view()
        uses = [lambda: list(view), lambda: view["a"], lambda: store["g"], store.verify, lambda: store.sql("SELECT 1")]
        uses.append(lambda: commit_unchecked(graph, ("add_node", "b", "X")))
        assert list(view) == ["a"]
        for step in (
            lambda: database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public"),
            lambda: load(database.url),
        ):
            step()
            for use in uses:
                with refused("replaced"):
                    use()


def test_connections_that_the_server_closed_while_idle_are_replaced(database, tmp_path, caplog):
    with gstore.open(database.url) as store:
        graph = store.load("g", graph_def("a"))
        for use in (
            lambda: commit_unchecked(graph, ("set_op", "a", "X")),
            lambda: store.load("h", graph_def("a")),
            lambda: store.copy(tmp_path / "copy.db"),
            graph.view,
            store.verify,
        ):
            with graph.mutate():
                graph.log()  # on a second connection
            assert database.signal("terminate")
            wait_until(lambda: not database.signal("terminate"))
            use()
        assert graph.head == 2
    assert not caplog.records


@pytest.mark.parametrize("timeout", [None, 100])
@pytest.mark.parametrize(("action", "kind"), [("terminate", "connection"), ("cancel", "cancelled")])
def test_a_query_that_is_cut_or_cancelled_says_so(database, action, kind, timeout):
    stopper = threading.Thread(target=wait_until, args=[lambda: database.signal(action, "wait_event = 'PgSleep'")])
    with gstore.open(database.url) as store, refused(kind):
        stopper.start()
        store.sql("SELECT pg_sleep(50)", timeout=timeout)
    stopper.join()


@needs("pgbouncer")
def test_sixteen_writers_race_through_a_pooler(pooler, database, tmp_path):
    database.sql(f"CREATE SCHEMA mine; ALTER DATABASE {database.name} SET search_path = mine, public")
    with gstore.open(url_of(pooler, database=database.name)) as store:
        stress.contend(store, processes=16, commits=5)
        graph = store.load("g", EXAMPLE)
        commit(graph, ("prune", ["probabilities"]))
        graph.revert(2)
        store.drop("counter")
        store.copy(tmp_path / "copy.db")
        assert not graph.diff(1) and store.sql("SELECT count(*) FROM v_nodes WHERE op = ?", ["Relu"]) == [(1,)]
        store.sql("SELECT pg_advisory_lock(1)")
        wait_until(lambda: not database.sql("SELECT * FROM pg_locks WHERE locktype = 'advisory'"))
        assert list(store.verify()) == ["g"]


@needs("pgbouncer")
def test_hot_statements_keep_their_plans_through_a_pooler(server, pooler, database):
    """The server logs the plan of each statement as it ran."""
    with gstore.open(database.url) as store:
        store.load("g", stress.chain(3000))
    for setting in (
        "session_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_analyze = on",
    ):
        database.sql(f"ALTER DATABASE {database.name} SET {setting}")
    with gstore.open(url_of(pooler, database=database.name)) as store:
        log = server.folder / "log"
        start = log.stat().st_size
        graph = store["g"]
        commit(graph, ("rename", "n5", "five"))
        assert graph.view()["five"].controlled_fanouts == ("n6",) and graph.diff(1) and graph.blame("n6")
    plans = log.read_bytes()[start:].decode()
    assert plans.count("Index") > 50
    assert set(re.findall(r"Seq Scan on (\w+)", plans)) == set()
    assert max(map(int, re.findall(r"(?:actual time=\S+ rows=|Rows Removed by Filter: )(\d+)", plans))) < 100


@pytest.fixture
def pair():
    """A primary with a graph `g`, and an asynchronous standby that has it too."""
    with Postgres() as primary, Postgres() as standby:
        load(primary.create().url)
        yield primary, standby.follow(primary)


def test_a_standby_serves_whole_revisions_and_refuses_writes(pair, tmp_path):
    primary, standby = pair
    with gstore.open(primary.url) as writer, gstore.open(standby.url) as reader:
        standby.pause()
        commit(writer["g"], ("rename", "a", "b"))
        assert list(reader["g"].view()) == ["a"]
        assert list(reader.verify()) == ["g"] and reader.sql("SELECT name FROM v_nodes") == [("a",)]
        reader.copy(tmp_path / "backup.db")
        for write in (
            lambda: commit(reader["g"], ("rename", "a", "b")),
            lambda: reader.load("h", graph_def("a")),
        ):
            with refused("read_only"):
                write()


def test_a_view_that_a_standby_lacks_is_an_error_until_it_arrives(pair):
    primary, standby = pair
    with gstore.open(url_of(primary, standby)) as store:
        standby.pause()
        commit(store["g"], ("rename", "a", "b"))
        view = store["g"].view()
        primary.stop_signal = signal.SIGINT  # a clean stop sends the standby all that it lacks
        primary.stop()
        for use in (lambda: list(view), lambda: view.get("a"), lambda: len(view), view.to_graph_def):
            with refused("lost_revision", "revision 2 of 'g'"):
                use()
        standby.sql("SELECT pg_wal_replay_resume()")
        wait_until(lambda: store["g"].head == 2)
        assert list(view) == ["b"]


def test_after_a_failover_no_cache_answers_for_what_was_lost(pair):
    primary, standby = pair
    standby.stop()
    with gstore.open(f"{url_of(primary, standby)}&target_session_attrs=read-write") as store:
        graph = store["g"]
        kept = graph.view()
        commit(graph, ("rename", "a", "lost"))
        lost = graph.view()
        assert (list(kept), list(lost)) == (["a"], ["lost"])
        primary.kill()
        standby.start().promote()

        assert commit(graph, ("rename", "a", "second")).revision == 2
        assert (list(kept), list(graph.view())) == (["a"], ["second"])
        for use in (lambda: list(lost), lambda: lost.get("second"), lambda: commit(graph, base=lost)):
            with refused("lost_revision"):
                use()
        store.verify()


def test_a_commit_that_no_synchronous_standby_confirmed_is_not_acknowledged():
    with Postgres() as primary:
        database = Database(primary.create())
        load(database.url)
        primary.set("synchronous_standby_names", "absent")
        stopper = threading.Thread(
            target=wait_until, args=[lambda: database.signal("cancel", "wait_event = 'SyncRep'")]
        )
        with gstore.open(database.url) as store, refused("unknown_outcome", "a failover may lose it"):
            stopper.start()
            commit_unchecked(store["g"], ("set_op", "a", "X"))
        stopper.join()


def test_a_failover_under_writers_loses_no_commit_and_repeats_none():
    assert stress.fail_over(rounds=1, seed=1) >= 2 * stress.FAILOVER_WRITERS


def test_the_manuals_roles_can_do_what_it_says(server, database, tmp_path):
    [grants] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/how-to/postgres.md").read_text(), re.DOTALL)
    roles = ["models_owner", "models_writer", "models_reader"]
    owner, writer, reader = roles
    for role in roles:
        server.sql(f"CREATE ROLE {role} LOGIN")
    database.sql(grants)
    urls = {role: url_of(server, database=database.name, user=role) for role in roles}
    gstore.open(urls[owner], weights=tmp_path).close()
    load(urls[owner])
    with gstore.open(urls[writer]) as store:
        store.load("weighty", with_constant(trained(1)))
        store.drop("weighty")
        assert store.gc(grace="0h") > 0
        commit(store.load("big", stress.chain(3000)), ("rename", "n1", "one"))
        store.drop("g")
    assert graphs_in(urls[reader]) == ["big"]
    with refused("read_only"):
        load(urls[reader])
