"""A model's variables: which there are, what they are called, and under which keys the checkpoint holds them."""
