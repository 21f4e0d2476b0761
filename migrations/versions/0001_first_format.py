"""Format 1. Released stores were made by this file, so it never changes: add a migration instead."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TYPES = {"int": sa.Integer(), "big": sa.BigInteger(), "text": TEXT, "bytes": sa.LargeBinary()}

# SQLite has no statistics for a new store, and without them it scans a body instead of using an index.
# Each figure is the number of rows that share a prefix of the index.
MANY = 1_000_000
STATISTICS = {
    "names": {"names": [MANY, 1], "names_by_name": [MANY, 1]},
    "labels": {"labels": [MANY, 1], "labels_by_label": [MANY, 1]},
    "nodes": {
        "nodes": [MANY, MANY, 1],
        "nodes_by_name": [MANY, 2, 1],
        "nodes_closed": [MANY, 2, 1],
        "nodes_opened": [MANY, 2],
    },
    **{
        edges: {
            edges: [MANY, MANY, 2, 1],
            f"{edges}_by_src": [MANY, 2, 2, 1],
            f"{edges}_closed": [MANY, 2, 1],
            f"{edges}_opened": [MANY, 2],
        }
        for edges in ("regular_edges", "control_edges")
    },
    "name_references": {"name_references": [MANY, MANY, 2, 1, 1], "name_references_closed": [MANY, 2, 1]},
    "parts": {"parts": [MANY, MANY, 1], "parts_opened": [MANY, 2]},
}

LIVE_BODIES = "graphs g JOIN bodies b ON b.graph = g.id"
LIVE_NODES = f"""{LIVE_BODIES} JOIN nodes n ON n.body = b.id AND n.until = 0
    JOIN names nn ON nn.body = n.body AND nn.id = n.name"""
EDGES = f"""SELECT g.name AS graph, b.name AS function, sn.name AS source, {{port}} AS port, {{output}} AS output,
    nn.name AS consumer, {{index}} AS input_index, {{is_control}} AS is_control
    FROM {LIVE_NODES} JOIN {{table}} e ON e.body = n.body AND e.until = 0 AND e.dst = n.id
    JOIN names sn ON sn.body = e.body AND sn.id = e.src"""
NO_INT, NO_TEXT = "CAST(NULL AS INTEGER)", "CAST(NULL AS TEXT)"
ISO_TIME = {
    "sqlite": "strftime('%Y-%m-%dT%H:%M:%SZ', {0} / 1000000, 'unixepoch')",
    "postgresql": """to_char(to_timestamp({0} / 1000000) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')""",
}
VIEWS = {
    "v_nodes": f"""SELECT g.name AS graph, b.name AS function, nn.name AS name, o.label AS op, d.label AS device,
        CASE WHEN n.stand_in = 0 THEN 0 ELSE 1 END AS stand_in
        FROM {LIVE_NODES} JOIN labels o ON o.body = n.body AND o.id = n.op
        JOIN labels d ON d.body = n.body AND d.id = n.device""",
    "v_edges": EDGES.format(
        table="regular_edges",
        port="e.port",
        output="CASE WHEN b.name <> '' AND e.spelling <> '' THEN substr(e.spelling, 2) END",
        index="e.pos",
        is_control=0,
    )
    + " UNION ALL "
    + EDGES.format(table="control_edges", port=NO_INT, output=NO_TEXT, index=NO_INT, is_control=1),
    "v_attrs": f"""SELECT g.name AS graph, b.name AS function, nn.name AS node, a.key, a.kind, a.value
        FROM {LIVE_NODES} JOIN attr_values a ON a.attr_set = n.attrs""",
    "v_revisions": """SELECT g.name AS graph, r.number AS revision, {time} AS time, r.author, r.message, r.program,
        r.edits, r.digest FROM graphs g JOIN revisions r ON r.graph = g.id WHERE g.state = 0""",
    "v_tags": "SELECT g.name AS graph, t.name AS tag, t.revision FROM graphs g JOIN tags t ON t.graph = g.id",
}


def table(name, key, columns, numbered=False, **options):
    """`columns` is "name:type ...". Ids of a `numbered` table are never given out twice."""
    declared = [column.split(":") for column in columns.split()]
    op.create_table(
        name,
        *(sa.Column(n, TYPES[kind], nullable=False, autoincrement=numbered and n == "id") for n, kind in declared),
        sa.PrimaryKeyConstraint(*key.split()),
        **({"sqlite_autoincrement": True} if numbered else {"sqlite_with_rowid": False} | options),
    )


def index(name, table_name, columns, where=None, unique=False):
    partial = {"sqlite_where": sa.text(where), "postgresql_where": sa.text(where)} if where else {}
    op.create_index(name, table_name, columns.split(), unique=unique, **partial)


def upgrade():
    table("graphs", "id", "id:int name:text main:int head:int origin:text state:int seal:text", numbered=True)
    index("graphs_by_name", "graphs", "name", where="state = 0", unique=True)
    table("bodies", "id", "id:int graph:int name:text", numbered=True)
    index("bodies_by_name", "bodies", "graph name", unique=True)
    log = "graph:int number:int time:big author:text message:text program:text digest:text edits:text"
    table("revisions", "graph number", log, sqlite_with_rowid=True)
    index("revisions_by_time", "revisions", "graph time number")
    table("tags", "graph name", "graph:int name:text revision:int")

    table("names", "body id", "body:int id:int since:int name:text")
    index("names_by_name", "names", "body name", unique=True)
    table("labels", "body id", "body:int id:int since:int label:text")
    index("labels_by_label", "labels", "body label", unique=True)

    node = "body:int until:int id:int since:int name:int op:int device:int attrs:int stand_in:int"
    table("nodes", "body until id", node)
    index("nodes_by_name", "nodes", "body name until")
    index("nodes_closed", "nodes", "body id until", where="until <> 0")
    for name, extra in (("regular_edges", " port:int spelling:text"), ("control_edges", "")):
        table(name, "body until dst pos", "body:int until:int dst:int pos:int since:int src:int" + extra)
        index(f"{name}_by_src", name, "body src until dst")
        index(f"{name}_closed", name, "body dst until", where="until <> 0")
    table(
        "name_references", "body until name holder part", "body:int until:int name:int holder:int part:text since:int"
    )
    index("name_references_closed", "name_references", "body name until", where="until <> 0")
    table("parts", "body until key", "body:int until:int key:text since:int blob:text")
    for name in ("nodes", "regular_edges", "control_edges", "parts"):
        index(f"{name}_opened", name, "body since", where="since <> 1")

    table("attr_sets", "id", "id:int hash:big data:bytes", numbered=True)
    index("attr_sets_by_hash", "attr_sets", "hash")
    table("attr_values", "attr_set pos", "attr_set:int pos:int key:text kind:text value:text blob:text")
    table("blobs", "id", "id:int digest:text size:big", numbered=True)
    index("blobs_by_digest", "blobs", "digest")
    table("blob_chunks", "blob pos", "blob:int pos:int data:bytes", sqlite_with_rowid=True)

    connection = op.get_bind()
    dialect = connection.dialect.name
    for name, query in VIEWS.items():
        query = query.replace("{time}", ISO_TIME[dialect].format("r.time"))
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}", execution_options={"no_parameters": True})
    if dialect == "sqlite":
        connection.exec_driver_sql("ANALYZE sqlite_master")
        for name, indexes in STATISTICS.items():
            for index_name, counts in indexes.items():
                figures = " ".join(map(str, [MANY, *counts]))
                connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", (name, index_name, figures))
        connection.exec_driver_sql("ANALYZE sqlite_master")
