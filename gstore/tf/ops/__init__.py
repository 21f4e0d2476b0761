"""What TensorFlow's ops take and give."""
