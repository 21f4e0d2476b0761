"""The SQL that only PostgreSQL needs: settings, advisory locks, finding the schema, and the identity check."""

from functools import cache

from gstore.sql import identity_check
from gstore.sql.engines.postgres_session import ALL_WRITERS, SCHEMA_KEY, PostgresSession

# Our statements have one good plan whatever the values, and a planner that has not seen a new graph picks another.
SETTINGS = """SELECT
    set_config('search_path', %(search_path)s, %(is_local)s),
    set_config('lock_timeout', %(lock_timeout)s, %(is_local)s),
    set_config('plan_cache_mode', 'force_generic_plan', %(is_local)s),
    set_config('enable_seqscan', 'off', %(is_local)s),
    set_config('enable_bitmapscan', 'off', %(is_local)s),
    set_config('jit', 'off', %(is_local)s),
    set_config('max_parallel_workers_per_gather', '0', %(is_local)s)
"""

_DURABLE = "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
_GRAPH_KEY = f"%s::bigint # {SCHEMA_KEY}"
# The graph's lock comes first. A garbage collection that waited for another with this share would keep that one out.
_SHARE_LOCK_OF_WRITERS = f"pg_advisory_xact_lock_shared({ALL_WRITERS}) IS NOT NULL"
# Make the commit durable, and try for a graph's lock. The last column says if it won.
TRY_TO_LOCK = f"""
    SELECT {_DURABLE}, CASE WHEN pg_try_advisory_xact_lock({_GRAPH_KEY}) THEN {_SHARE_LOCK_OF_WRITERS} ELSE false END
"""
WAIT_FOR_LOCK = f"SELECT CASE WHEN pg_advisory_xact_lock({_GRAPH_KEY}) IS NOT NULL THEN {_SHARE_LOCK_OF_WRITERS} END"

# The database's name, the usable schemas of the search path, the search path itself, and the schemas that hold a store.
SCHEMAS = """
    SELECT current_database()::text, current_schemas(false)::text[], current_setting('search_path'),
        ARRAY(SELECT schemaname::text FROM pg_tables WHERE tablename = 'name_references')
"""


@cache
def with_identity_check(sql: str) -> str:
    """Wrap a statement so that it gives no row unless the identity check passes.

    If the check passes, it gives the rows of `sql`, in their order and each after a TRUE, or one row of NULLs if there
    are none.
    """
    seen = identity_check.identity_and_digest.sql(PostgresSession.single_syntax)
    passes = "(identity::text, digest) IS NOT DISTINCT FROM (%(expected_identity)s::text, %(expected_digest)s::text)"
    passing = f"SELECT FROM ({seen}) AS seen (identity, digest) WHERE {passes}"
    answer = f"SELECT TRUE, * FROM ({sql}) AS asked"
    return f"SELECT answer.* FROM ({passing}) AS guard LEFT JOIN ({answer}) AS answer ON TRUE"
