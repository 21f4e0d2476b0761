"""TensorFlow's checkpoints, which it also calls tensor bundles: an index, and data shards that hold the tensors.

`tensors.py` is the way in.
"""
