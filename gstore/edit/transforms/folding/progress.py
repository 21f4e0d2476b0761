"""The record that the steps of constant folding keep together."""


class FoldProgress:
    """What constant folding has done so far. `maybe_unused` has the nodes that lost a consumer in this round."""

    def __init__(self) -> None:
        self.folded: list[str] = []
        self.removed: list[str] = []
        self.maybe_unused: set[str] = set()
        self.kept: dict[str, str] = {}
