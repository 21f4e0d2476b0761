-- Written by scripts/compile_statements.py.
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE annotation_marks (
    graph INTEGER NOT NULL,
    is_annotated INTEGER NOT NULL,
    PRIMARY KEY (graph)
);
CREATE TABLE attr_sets (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    hash BIGINT NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE attr_values (
    attr_set INTEGER NOT NULL,
    pos INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (attr_set, pos)
)
 WITHOUT ROWID

;
CREATE TABLE blame_marks (
    body INTEGER NOT NULL,
    node INTEGER NOT NULL,
    since INTEGER NOT NULL,
    ages TEXT NOT NULL,
    PRIMARY KEY (body, node)
)
 WITHOUT ROWID

;
CREATE TABLE blob_chunks (
    blob INTEGER NOT NULL,
    pos INTEGER NOT NULL,
    data BLOB NOT NULL, encoded INTEGER DEFAULT '0' NOT NULL,
    PRIMARY KEY (blob, pos)
);
CREATE TABLE blob_pieces (
    blob INTEGER NOT NULL,
    start BIGINT NOT NULL,
    size BIGINT NOT NULL,
    digest TEXT NOT NULL,
    holder INTEGER NOT NULL,
    holder_start BIGINT NOT NULL,
    PRIMARY KEY (blob, start)
)
 WITHOUT ROWID

;
CREATE TABLE blobs (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL
, state INTEGER DEFAULT '0' NOT NULL);
CREATE TABLE bodies (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    graph INTEGER NOT NULL,
    name TEXT NOT NULL
);
CREATE TABLE control_edges (
    body INTEGER NOT NULL,
    until INTEGER NOT NULL,
    dst INTEGER NOT NULL,
    pos INTEGER NOT NULL,
    since INTEGER NOT NULL,
    src INTEGER NOT NULL,
    PRIMARY KEY (body, until, dst, pos)
)
 WITHOUT ROWID

;
CREATE TABLE graphs (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    main INTEGER NOT NULL,
    head INTEGER NOT NULL,
    origin TEXT NOT NULL,
    state INTEGER NOT NULL,
    seal TEXT NOT NULL
, notes_seal TEXT DEFAULT '' NOT NULL);
CREATE TABLE labels (
    body INTEGER NOT NULL,
    id INTEGER NOT NULL,
    since INTEGER NOT NULL,
    label TEXT NOT NULL,
    PRIMARY KEY (body, id)
)
 WITHOUT ROWID

;
CREATE TABLE listed_homes (
    graph INTEGER NOT NULL,
    home TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (graph, home)
)
 WITHOUT ROWID

;
CREATE TABLE listed_variables (
    graph INTEGER NOT NULL,
    pos INTEGER NOT NULL,
    name TEXT NOT NULL,
    "key" TEXT NOT NULL,
    dtype TEXT NOT NULL,
    shape TEXT NOT NULL,
    elements BIGINT NOT NULL,
    trainable INTEGER NOT NULL,
    PRIMARY KEY (graph, pos)
)
 WITHOUT ROWID

;
CREATE TABLE name_references (
    body INTEGER NOT NULL,
    until INTEGER NOT NULL,
    name INTEGER NOT NULL,
    holder INTEGER NOT NULL,
    part TEXT NOT NULL,
    since INTEGER NOT NULL,
    PRIMARY KEY (body, until, name, holder, part)
)
 WITHOUT ROWID

;
CREATE TABLE names (
    body INTEGER NOT NULL,
    id INTEGER NOT NULL,
    since INTEGER NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (body, id)
)
 WITHOUT ROWID

;
CREATE TABLE nodes (
    body INTEGER NOT NULL,
    until INTEGER NOT NULL,
    id INTEGER NOT NULL,
    since INTEGER NOT NULL,
    name INTEGER NOT NULL,
    op INTEGER NOT NULL,
    device INTEGER NOT NULL,
    attrs INTEGER NOT NULL,
    stand_in INTEGER NOT NULL,
    PRIMARY KEY (body, until, id)
)
 WITHOUT ROWID

;
CREATE TABLE notes (
    graph INTEGER NOT NULL,
    topic TEXT NOT NULL,
    revision INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    time BIGINT NOT NULL,
    author TEXT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (graph, topic, revision, "key", time)
)
 WITHOUT ROWID

;
CREATE TABLE parts (
    body INTEGER NOT NULL,
    until INTEGER NOT NULL,
    "key" TEXT NOT NULL,
    since INTEGER NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (body, until, "key")
)
 WITHOUT ROWID

;
CREATE TABLE regular_edges (
    body INTEGER NOT NULL,
    until INTEGER NOT NULL,
    dst INTEGER NOT NULL,
    pos INTEGER NOT NULL,
    since INTEGER NOT NULL,
    src INTEGER NOT NULL,
    port INTEGER NOT NULL,
    spelling TEXT NOT NULL,
    PRIMARY KEY (body, until, dst, pos)
)
 WITHOUT ROWID

;
CREATE TABLE revisions (
    graph INTEGER NOT NULL,
    number INTEGER NOT NULL,
    time BIGINT NOT NULL,
    author TEXT NOT NULL,
    message TEXT NOT NULL,
    program TEXT NOT NULL,
    digest TEXT NOT NULL,
    edits TEXT NOT NULL,
    PRIMARY KEY (graph, number)
);
CREATE TABLE snapshots (
    body INTEGER NOT NULL,
    section TEXT NOT NULL,
    revision INTEGER NOT NULL,
    digest TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (body, section)
);
ANALYZE "sqlite_master";
INSERT INTO "sqlite_stat1" VALUES('names','names','1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('names','names_by_name','1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('labels','labels','1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('labels','labels_by_label','1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('nodes','nodes','1000000 1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('nodes','nodes_closed','1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('nodes','nodes_opened','1000000 1000000 2');
INSERT INTO "sqlite_stat1" VALUES('regular_edges','regular_edges','1000000 1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('regular_edges','regular_edges_closed','1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('regular_edges','regular_edges_opened','1000000 1000000 2');
INSERT INTO "sqlite_stat1" VALUES('control_edges','control_edges','1000000 1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('control_edges','control_edges_closed','1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('control_edges','control_edges_opened','1000000 1000000 2');
INSERT INTO "sqlite_stat1" VALUES('name_references','name_references','1000000 1000000 1000000 2 1 1');
INSERT INTO "sqlite_stat1" VALUES('name_references','name_references_closed','1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('parts','parts','1000000 1000000 1000000 1');
INSERT INTO "sqlite_stat1" VALUES('parts','parts_opened','1000000 1000000 2');
INSERT INTO "sqlite_stat1" VALUES('name_references','name_references_opened','1000000 1000000 2');
INSERT INTO "sqlite_stat1" VALUES('bodies','bodies_by_name','1000000 1 1');
INSERT INTO "sqlite_stat1" VALUES('nodes','nodes_by_name','1000000 1000000 2 1');
INSERT INTO "sqlite_stat1" VALUES('regular_edges','regular_edges_by_src','1000000 1000000 2 2 1 1 1 1 1');
INSERT INTO "sqlite_stat1" VALUES('control_edges','control_edges_by_src','1000000 1000000 2 2 1 1 1');
INSERT INTO "sqlite_stat1" VALUES('notes','notes','1000000 100000 50000 5 1 1');
CREATE TABLE store_identity (
    identity TEXT NOT NULL, weights TEXT DEFAULT '' NOT NULL,
    PRIMARY KEY (identity)
)
 WITHOUT ROWID

;
CREATE TABLE tags (
    graph INTEGER NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    PRIMARY KEY (graph, name)
)
 WITHOUT ROWID

;
CREATE TABLE tensor_chunks (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    base INTEGER NOT NULL,
    stored_size INTEGER NOT NULL,
    object TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE unused_objects (
    name TEXT NOT NULL,
    since BIGINT NOT NULL,
    PRIMARY KEY (name)
)
 WITHOUT ROWID

;
CREATE UNIQUE INDEX graphs_by_name ON graphs (name) WHERE state = 0;
CREATE UNIQUE INDEX bodies_by_name ON bodies (graph, name);
CREATE UNIQUE INDEX names_by_name ON names (body, name);
CREATE UNIQUE INDEX labels_by_label ON labels (body, label);
CREATE INDEX nodes_closed ON nodes (body, id, until) WHERE until <> 0;
CREATE INDEX regular_edges_closed ON regular_edges (body, dst, until) WHERE until <> 0;
CREATE INDEX control_edges_closed ON control_edges (body, dst, until) WHERE until <> 0;
CREATE INDEX name_references_closed ON name_references (body, name, until) WHERE until <> 0;
CREATE INDEX nodes_opened ON nodes (body, since) WHERE since <> 1;
CREATE INDEX regular_edges_opened ON regular_edges (body, since) WHERE since <> 1;
CREATE INDEX control_edges_opened ON control_edges (body, since) WHERE since <> 1;
CREATE INDEX parts_opened ON parts (body, since) WHERE since <> 1;
CREATE INDEX attr_sets_by_hash ON attr_sets (hash);
CREATE INDEX blobs_by_digest ON blobs (digest);
CREATE VIEW v_revisions AS SELECT g.name AS graph, r.number AS revision, strftime('%Y-%m-%dT%H:%M:%SZ', r.time / 1000000, 'unixepoch') AS time, r.author, r.message, r.program,
        r.edits, r.digest FROM graphs g JOIN revisions r ON r.graph = g.id WHERE g.state = 0;
CREATE VIEW v_tags AS SELECT g.name AS graph, t.name AS tag, t.revision FROM graphs g JOIN tags t ON t.graph = g.id;
CREATE INDEX blob_pieces_by_digest ON blob_pieces (digest);
CREATE VIEW v_variables AS SELECT g.name AS graph, v.name, v.key, v.dtype, v.shape,
        NULLIF(v.elements, -1) AS size, NULLIF(v.trainable, -1) AS trainable
        FROM graphs g JOIN listed_variables v ON v.graph = g.id;
CREATE INDEX name_references_opened ON name_references (body, since) WHERE since <> 1;
CREATE INDEX tensor_chunks_by_digest ON tensor_chunks (digest);
CREATE INDEX tensor_chunks_by_base ON tensor_chunks (base);
CREATE INDEX tensor_chunks_by_object ON tensor_chunks (object) WHERE object <> '';
CREATE VIEW v_notes AS SELECT g.name AS graph, n.revision, n.topic, n.key, n.kind, n.value, n.author, strftime('%Y-%m-%dT%H:%M:%SZ', n.time / 1000000, 'unixepoch') AS time
        FROM graphs g JOIN notes n ON n.graph = g.id WHERE g.state = 0;
CREATE VIEW v_metadata AS SELECT g.name AS graph, n.revision, n.key, n.value,
        CASE WHEN n.kind IN ('integer', 'real') AND n.value NOT IN ('nan', 'inf', '-inf')
            THEN CAST(n.value AS DOUBLE PRECISION) END AS number,
        n.author, strftime('%Y-%m-%dT%H:%M:%SZ', n.time / 1000000, 'unixepoch') AS time
        FROM graphs g JOIN notes n ON n.graph = g.id WHERE g.state = 0 AND n.topic = 'metadata' AND n.kind <> 'removed' AND n.time = (
            SELECT max(m.time) FROM notes m
            WHERE m.graph = n.graph AND m.topic = n.topic AND m.revision = n.revision AND m.key = n.key);
CREATE INDEX nodes_by_name ON nodes (body, name, until) WHERE name <> id;
CREATE VIEW v_nodes AS SELECT g.name AS graph,
    coalesce((SELECT h.name FROM listed_homes h WHERE h.graph = b.graph AND h.home = b.name), b.name) AS function, nn.name AS name, o.label AS op, d.label AS device,
        CASE WHEN n.stand_in = 0 THEN 0 ELSE 1 END AS stand_in
        FROM graphs g JOIN bodies b ON b.graph = g.id AND g.state = 0
    JOIN nodes n ON n.body = b.id AND n.until = 0 JOIN names nn ON nn.body = n.body AND nn.id = n.name AND (n.id = nn.id OR n.name = nn.id AND n.name <> n.id) JOIN labels o ON o.body = n.body AND o.id = n.op
        JOIN labels d ON d.body = n.body AND d.id = n.device;
CREATE VIEW v_edges AS SELECT g.name AS graph,
    coalesce((SELECT h.name FROM listed_homes h WHERE h.graph = b.graph AND h.home = b.name), b.name) AS function, sn.name AS source, e.port AS port, CASE WHEN b.name <> '' AND e.spelling <> '' THEN substr(e.spelling, 2) END AS output,
    nn.name AS consumer, e.pos AS input_index, 0 AS is_control
    FROM graphs g JOIN bodies b ON b.graph = g.id AND g.state = 0
    JOIN nodes n ON n.body = b.id AND n.until = 0 JOIN names nn ON nn.body = n.body AND nn.id = n.name AND (n.id = nn.id OR n.name = nn.id AND n.name <> n.id) JOIN regular_edges e ON e.body = n.body AND e.until = 0 AND e.dst = n.id
    JOIN names sn ON sn.body = e.body AND sn.id = e.src UNION ALL SELECT g.name AS graph,
    coalesce((SELECT h.name FROM listed_homes h WHERE h.graph = b.graph AND h.home = b.name), b.name) AS function, sn.name AS source, CAST(NULL AS INTEGER) AS port, CAST(NULL AS TEXT) AS output,
    nn.name AS consumer, CAST(NULL AS INTEGER) AS input_index, 1 AS is_control
    FROM graphs g JOIN bodies b ON b.graph = g.id AND g.state = 0
    JOIN nodes n ON n.body = b.id AND n.until = 0 JOIN names nn ON nn.body = n.body AND nn.id = n.name AND (n.id = nn.id OR n.name = nn.id AND n.name <> n.id) JOIN control_edges e ON e.body = n.body AND e.until = 0 AND e.dst = n.id
    JOIN names sn ON sn.body = e.body AND sn.id = e.src;
CREATE VIEW v_attrs AS SELECT g.name AS graph,
    coalesce((SELECT h.name FROM listed_homes h WHERE h.graph = b.graph AND h.home = b.name), b.name) AS function, nn.name AS node, a.key, a.kind, a.value
        FROM graphs g JOIN bodies b ON b.graph = g.id AND g.state = 0
    JOIN nodes n ON n.body = b.id AND n.until = 0 JOIN names nn ON nn.body = n.body AND nn.id = n.name AND (n.id = nn.id OR n.name = nn.id AND n.name <> n.id) JOIN attr_values a ON a.attr_set = n.attrs;
CREATE INDEX regular_edges_by_src ON regular_edges (body, src, until, dst, pos, since, port, spelling);
CREATE INDEX control_edges_by_src ON control_edges (body, src, until, dst, pos, since);
DELETE FROM "sqlite_sequence";
