"""The explorer: a read-only web application, built on the public interface alone."""
