"""The report that an edit of a whole graph returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """What `extract`, `prune`, `freeze`, `quantize` or a folding did.

    `kept` says why each node that was expected to go had to stay: a trivial one for `prune`, a variable for `freeze`.
    The fields from `frozen` to `removed_signatures` are those of `freeze`. `quantized` has the largest error of each
    weight that was quantized, as a share of its largest value.
    """

    removed: tuple[str, ...] = field(repr=False)
    removed_functions: tuple[str, ...] = field(repr=False)
    placeholders: dict[str, str] = field(default_factory=dict)  # for each tensor that was cut, its new node
    bypassed: tuple[str, ...] = field(default=(), repr=False)
    kept: dict[str, str] = field(default_factory=dict, repr=False)
    frozen: tuple[str, ...] = ()  # the constants that were variables
    inputs: dict[str, str] = field(default_factory=dict)  # the tensor of each key of the signature
    outputs: dict[str, str] = field(default_factory=dict)
    init_op: str | None = None  # the node that a GraphDef's user must run first
    assets: dict[str, str] = field(default_factory=dict)  # the nodes to feed for the init op, each with its file
    removed_signatures: tuple[str, ...] = ()
    folded: tuple[str, ...] = field(default=(), repr=False)  # the nodes that a folding has replaced
    quantized: dict[str, float] = field(default_factory=dict, repr=False)
    saved_bytes: int = 0
    worst_error: float = 0.0  # the largest in `quantized`

    def __repr__(self) -> str:
        if self.frozen or self.outputs:
            first = f", run {self.init_op!r} first" if self.init_op else ""
            return f"<Report: {len(self.frozen):,} frozen, {len(self.kept):,} still variables{first}>"
        if self.quantized:
            return f"<Report: {len(self.quantized):,} quantized, {self.saved_bytes:,} bytes saved>"
        if self.folded:
            return f"<Report: {len(self.folded):,} folded, {len(self.removed):,} removed, {len(self.kept):,} kept>"
        counts = f"{len(self.removed):,} removed, {len(self.bypassed):,} bypassed, {len(self.kept):,} trivial kept"
        return f"<Report: {counts}>"
