"""TensorFlow's protobuf messages, in a private descriptor pool so that any TensorFlow can share the process.

These classes are not TensorFlow's own. Cross over with bytes, through `SerializeToString` and `FromString`.
"""

from google.protobuf import descriptor_pool, message_factory

from gstore.proto import descriptors

__all__ = ["AttrValue", "GraphDef", "MetaGraphDef", "NodeDef", "SavedModel"]

_pool = descriptor_pool.DescriptorPool()
for _file in descriptors.files():
    _pool.AddSerializedFile(_file.SerializeToString())


def _any_equals(self, other):
    if not isinstance(other, type(self)):
        return NotImplemented
    return (self.type_url, self.value) == (other.type_url, other.value)


# In pure Python, protobuf compares an Any by looking its type up in the default pool, and raises if it is not there.
message_factory.GetMessageClass(_pool.FindMessageTypeByName("google.protobuf.Any")).__eq__ = _any_equals


def _message_class(descriptor):
    """In pure Python, protobuf before 7.37 leaves out the nested classes, such as `OpDef.ArgDef`."""
    message_class = message_factory.GetMessageClass(descriptor)
    for nested in descriptor.nested_types:
        setattr(message_class, nested.name, _message_class(nested))
    return message_class


def __getattr__(name):
    try:
        descriptor = _pool.FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
    return globals().setdefault(name, _message_class(descriptor))
