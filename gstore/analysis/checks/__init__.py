"""Everything that would stop TensorFlow from loading or running a model, found without TensorFlow."""
