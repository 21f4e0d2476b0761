"""What is particular to TensorFlow: ops, ports, the function library, signatures and collections."""
