"""Working out ahead of time what does not depend on a model's inputs."""
