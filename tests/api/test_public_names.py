"""The names that `gstore` offers. A change to them belongs in CHANGELOG.md."""

import gstore

PUBLIC_NAMES = """
    Advice Attrs Blame BuildError Change Comparison Conflict ConflictError DType Diff Drawing Error Expiry Fanin
    Fanout Fault FormatError Forward Frame FrameError Frames FunctionRef Graph GraphWarning Handle Histogram
    InvalidGraphError Layer Layers Log Loop Match Matches Mutation MutationError Node NodeDiff NotFoundError
    Origin OutputDiff
    Place Preview Repeat Report Revision Rows Rules RunError ScopeGroup Shape SortError Statistics Store StoreError
    SubgraphSignature Summary Tensor Usage Variable VariableDiff Variables View compare describe_edit diff
    on_progress open read_edits upgrade
"""


def test_the_public_names_are_these_and_each_can_be_imported():
    assert sorted(set(gstore.__all__) - {"proto"}) == PUBLIC_NAMES.split()
    assert [getattr(gstore, name).__name__ for name in PUBLIC_NAMES.split()] == PUBLIC_NAMES.split()
