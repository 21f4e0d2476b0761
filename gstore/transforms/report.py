"""What an edit that reshapes a whole graph tells of its work."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """What `extract` or `prune` did. `kept` says why each trivial node that `prune` left had to stay."""

    removed: tuple[str, ...] = field(repr=False)
    removed_functions: tuple[str, ...] = field(repr=False)
    placeholders: dict[str, str] = field(default_factory=dict)  # for each tensor that was cut, its new node
    bypassed: tuple[str, ...] = field(default=(), repr=False)
    kept: dict[str, str] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        counts = f"{len(self.removed):,} removed, {len(self.bypassed):,} bypassed, {len(self.kept):,} trivial kept"
        return f"<Report: {counts}>"
