"""Checking that a store holds only what gstore wrote."""

from gstore.errors import Fault, StoreError
from gstore.history.snapshots import snapshot_faults
from gstore.sql import field_ages, migrate
from gstore.sql.audit import Audit
from gstore.sql.database import Database
from gstore.sql.listings import listing_faults
from gstore.system.collector import collector_paused


def verify(database: Database, expect: str | None) -> dict[str, str]:
    with collector_paused(), database.reading() as session:
        session.prepare_for_scans()
        audit = Audit(session, database.has_pieces(session))
        faults = audit.run()
        if not faults and database.format == migrate.CURRENT:
            faults += listing_faults(database, session)
            faults += snapshot_faults(database, session)
            faults += field_ages.mark_faults(session)
    if expect is not None and expect.strip().lower() not in audit.digests:
        problem = "history was rewritten or cut short since it was noted, or it belongs to another store"
        faults.append(Fault("altered", f"no revision has the digest {expect!r:.80}: {problem}"))
    if faults:
        raise StoreError(*faults)
    return dict(sorted(audit.heads.items()))
