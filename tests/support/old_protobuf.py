"""A pytest plugin that lets the tests' own code build messages from nested dicts on protobuf 4.

That release takes no dict as a value in a map of messages. Calls from gstore reach protobuf unchanged, so a test still
fails where gstore relies on a later release. Use it with `pytest -p old_protobuf`.
"""

import sys
from pathlib import Path

from gstore import proto
from gstore.proto import descriptors

TESTS = Path(__file__).parents[1]


def as_message(value, descriptor):
    """Convert a dict to a message of the descriptor's type. Return any other value as it is."""
    if not isinstance(value, dict):
        return value
    message_class = proto._message_class(descriptor)
    return message_class(**with_messages(value, descriptor))


def with_messages(fields, descriptor):
    """Return the fields of a message, with each dict that stands for a message converted to one."""
    converted = dict(fields)
    for name, value in fields.items():
        inner = descriptor.fields_by_name[name].message_type
        if inner is None or value is None:
            continue
        if inner.GetOptions().map_entry:
            value_type = inner.fields_by_name["value"].message_type
            converted[name] = {key: as_message(each, value_type) for key, each in value.items()}
        elif isinstance(value, list | tuple):
            converted[name] = [as_message(each, inner) for each in value]
        else:
            converted[name] = as_message(value, inner)
    return converted


def accept_dicts_from_tests(message_class):
    """Patch a message class, so that its constructor converts nested dicts when a test calls it."""
    original = message_class.__init__

    def __init__(self, **fields):
        caller = Path(sys._getframe(1).f_code.co_filename)
        is_from_a_test = caller.is_relative_to(TESTS)
        original(self, **(with_messages(fields, message_class.DESCRIPTOR) if is_from_a_test else fields))

    message_class.__init__ = __init__


def pytest_configure():
    """Patch all of TensorFlow's message classes when pytest starts."""
    for file in descriptors.files():
        if file.package == "tensorflow":
            for message in file.message_type:
                accept_dicts_from_tests(getattr(proto, message.name))
