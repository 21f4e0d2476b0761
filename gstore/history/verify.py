"""Checking that a store holds only what gstore wrote."""

from gstore.analysis.precompute import precompute
from gstore.core.errors import Fault, StoreError
from gstore.core.system.collector import collector_paused
from gstore.sql.audit.whole_store import Audit
from gstore.sql.database import Database
from gstore.sql.derived import upkeep


def verify(database: Database, expect: str | None) -> dict[str, str]:
    """Audit the whole store, and return the digest of each graph's head by the graph's name.

    Raise StoreError with all faults found. `expect` is a digest noted earlier, which some revision must still have.
    """
    with collector_paused(), database.reading() as session:
        session.prepare_for_scans()
        audit = Audit(session)
        faults = audit.run()
        if not faults:
            faults += dict.fromkeys(upkeep.verify_all(database, session, precompute))
    if expect is not None and expect.strip().lower() not in audit.digests:
        problem = "history was rewritten or cut short since it was noted, or it belongs to another store"
        faults.append(Fault("altered", f"no revision has the digest {expect!r:.80}: {problem}"))
    if faults:
        raise StoreError(*faults)
    return dict(sorted(audit.heads.items()))
