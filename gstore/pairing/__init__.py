"""Which function, node and variable of one state is which of another."""
