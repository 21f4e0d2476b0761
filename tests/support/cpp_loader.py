"""Running a SavedModel with the C++ loader and session, as TensorFlow Serving does.

TensorFlow's wheel exposes both through its C API. Python's session hides some of their refusals: it answers the fetch
of a fed tensor by itself, and merges repeated feeds.
"""

import ctypes
from contextlib import ExitStack, contextmanager
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

STRING_BYTES = 24  # the size of a TF_TString, which is one element of a tensor of strings


class CppError(Exception):
    """The C++ loader or session failed. The message is TensorFlow's."""


class Pointer(c_void_p):
    """A pointer that ctypes returns as it is, where it would turn a plain `c_void_p` into an int."""


class Port(ctypes.Structure):
    """A TF_Output, which is one output of a node."""

    _fields_ = (("node", c_void_p), ("index", c_int))


RESULT_TYPES = {
    "TF_AllocateTensor": Pointer,
    "TF_Dim": c_int64,
    "TF_GraphOperationByName": Pointer,
    "TF_LoadSessionFromSavedModel": Pointer,
    "TF_Message": c_char_p,
    "TF_NewGraph": Pointer,
    "TF_NewSessionOptions": Pointer,
    "TF_NewStatus": Pointer,
    "TF_StringGetDataPointer": Pointer,
    "TF_StringGetSize": c_size_t,
    "TF_TensorByteSize": c_size_t,
    "TF_TensorData": Pointer,
}


@cache
def c_api():
    """Return the library of TensorFlow's C API."""
    import tensorflow as tf

    [file] = Path(tf.__file__).parent.glob("libtensorflow_cc.*2*")
    library = ctypes.CDLL(str(file))
    for name, result_type in RESULT_TYPES.items():
        getattr(library, name).restype = result_type
    return library


def call_checked(function, *arguments):
    """Call a function whose last argument is a status, and return its result. Raise CppError if it fails."""
    status = c_api().TF_NewStatus()
    try:
        result = function(*arguments, status)
        if c_api().TF_GetCode(status):
            raise CppError(c_api().TF_Message(status).decode(errors="replace"))
        return result
    finally:
        c_api().TF_DeleteStatus(status)


def string_elements(tensor, count):
    """Return a pointer to each element of a TF_Tensor of strings."""
    start = c_api().TF_TensorData(tensor).value
    return [Pointer(start + index * STRING_BYTES) for index in range(count)]


def to_tensor(value, dtype, cleanup):
    """Return a TF_Tensor of a value. `dtype` is the number of its type, and the ExitStack `cleanup` frees it."""
    import tensorflow as tf

    api = c_api()
    is_text = tf.as_dtype(dtype) == tf.string
    array = np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype)
    size = array.size * STRING_BYTES if is_text else array.nbytes
    tensor = api.TF_AllocateTensor(dtype, (c_int64 * array.ndim)(*array.shape), array.ndim, c_size_t(size))
    cleanup.callback(api.TF_DeleteTensor, tensor)
    if not is_text:
        ctypes.memmove(api.TF_TensorData(tensor), array.tobytes(), size)
        return tensor
    for element, text in zip(string_elements(tensor, array.size), array.flat, strict=True):
        encoded = tf.compat.as_bytes(text)
        api.TF_StringInit(element)
        api.TF_StringCopy(element, encoded, c_size_t(len(encoded)))
        cleanup.callback(api.TF_StringDealloc, element)
    return tensor


def to_array(tensor):
    """Return a copy of a TF_Tensor as an array."""
    import tensorflow as tf

    api = c_api()
    dtype = tf.as_dtype(api.TF_TensorType(tensor))
    shape = [api.TF_Dim(tensor, axis) for axis in range(api.TF_NumDims(tensor))]
    if dtype != tf.string:
        content = ctypes.string_at(api.TF_TensorData(tensor), api.TF_TensorByteSize(tensor))
        return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
    elements = string_elements(tensor, int(np.prod(shape)))
    texts = [ctypes.string_at(api.TF_StringGetDataPointer(each), api.TF_StringGetSize(each)) for each in elements]
    return np.array(texts, object).reshape(shape)


class CppModel:
    """A SavedModel that the C++ loader has loaded."""

    def __init__(self, graph, session):
        self.graph = graph
        self.session = session

    def run(self, signature, feeds):
        """Run a SignatureDef of dense tensors on values by input key, and return arrays by output key."""
        api = c_api()
        inputs = [signature.inputs[key] for key in feeds]
        keys = list(signature.outputs)
        results = (Pointer * len(keys))()
        with ExitStack() as cleanup:
            values = [to_tensor(feeds[key], signature.inputs[key].dtype, cleanup) for key in feeds]
            fed = self.ports(inputs), (Pointer * len(values))(*values), len(values)
            fetched = self.ports([signature.outputs[key] for key in keys]), results, len(keys)
            no_targets = None, 0
            call_checked(api.TF_SessionRun, self.session, None, *fed, *fetched, *no_targets, None)
            for tensor in results:
                cleanup.callback(api.TF_DeleteTensor, tensor)
            return {key: to_array(tensor) for key, tensor in zip(keys, results, strict=True)}

    def ports(self, infos):
        """Return the C array of the outputs that these TensorInfos name."""
        ports = []
        for info in infos:
            name, _, index = info.name.partition(":")
            node = c_api().TF_GraphOperationByName(self.graph, name.encode())
            if not node:
                raise CppError(f"the graph has no node {name!r}")
            ports.append(Port(node.value, int(index or 0)))
        return (Port * len(ports))(*ports)


@contextmanager
def load_in_cpp(folder, config=None):
    """Load the meta graph with the tag `serve`, and give it as a CppModel for the length of a `with` block.

    `config` is a ConfigProto for the session.
    """
    api = c_api()
    with ExitStack() as cleanup:
        graph = api.TF_NewGraph()
        cleanup.callback(api.TF_DeleteGraph, graph)
        options = api.TF_NewSessionOptions()
        cleanup.callback(api.TF_DeleteSessionOptions, options)
        if config is not None:
            serialized = config.SerializeToString()
            call_checked(api.TF_SetConfig, options, serialized, c_size_t(len(serialized)))
        tags = (c_char_p * 1)(b"serve")
        path = bytes(Path(folder))
        session = call_checked(api.TF_LoadSessionFromSavedModel, options, None, path, tags, len(tags), graph, None)
        cleanup.callback(call_checked, api.TF_DeleteSession, session)
        cleanup.callback(call_checked, api.TF_CloseSession, session)
        yield CppModel(graph, session)
