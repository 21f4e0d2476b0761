"""The report that an edit of a whole graph returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """What `extract`, `prune`, `freeze`, `quantize` or a folding did.

    `removed` and `removed_functions` name what is gone. `kept` gives the reason for each node or weight that was
    expected to go or to change, and had to stay.

    - `extract` and `prune` give in `placeholders` the new node for each tensor that was cut, and in `bypassed` the
      trivial nodes that went.
    - `freeze` gives in `frozen` the constants that were variables, in `inputs` and `outputs` the tensor for each key,
      and the `removed_signatures`. Whoever loads the model as a GraphDef must first run `init_op`, if there is one, and
      feed each node of `assets` the path of its file.
    - A folding gives the nodes that it replaced in `folded`.
    - `quantize` gives `saved_bytes`, and in `quantized` the largest error of each weight as a share of its largest
      value. `worst_error` is the largest of those.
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
