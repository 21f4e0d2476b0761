"""Computing ahead of time what does not depend on a model's inputs.

The two verbs are in `constants.py` and `batch_norms.py`. Start at `constants.py`.
"""
