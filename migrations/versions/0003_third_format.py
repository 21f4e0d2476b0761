"""Format 3, of release 2.0.

An empty part `tensor/KEY` now marks a tensor that was dropped, which release 1.1 would misread. No table changes.
"""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Do nothing but have the new version stamped."""
