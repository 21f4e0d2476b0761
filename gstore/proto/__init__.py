"""TensorFlow's protobuf messages, in a private descriptor pool so that any TensorFlow can share the process.

These classes are not TensorFlow's own. Cross over with bytes, through `SerializeToString` and `FromString`.
"""

from google.protobuf import message_factory

from gstore.proto import descriptors

__all__ = ["AttrValue", "GraphDef", "MetaGraphDef", "NodeDef", "SavedModel"]

_pool = descriptors.pool_of(descriptors.files())


def _any_equals(self, other):
    """Return whether two Any messages have the same type URL and bytes, without unpacking them."""
    if not isinstance(other, type(self)):
        return NotImplemented
    return (self.type_url, self.value) == (other.type_url, other.value)


# In pure Python, protobuf compares an Any by looking its type up in the default pool, and raises if it is not there.
_Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("google.protobuf.Any"))
_Any.__eq__ = _any_equals


def _message_class(descriptor):
    """Make a message's class with its nested ones, such as `OpDef.ArgDef`.

    In pure Python, protobuf before 7.37 leaves those out.
    """
    message_class = message_factory.GetMessageClass(descriptor)
    for nested in descriptor.nested_types:
        setattr(message_class, nested.name, _message_class(nested))
    return message_class


def __getattr__(name):
    """Make each class on first use."""
    try:
        descriptor = _pool.FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
    return globals().setdefault(name, _message_class(descriptor))
