"""Finding where a model holds a fixed size of one of its inputs, so that it would go wrong for another size."""
