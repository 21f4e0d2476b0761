"""Cases for strings, the parsing of records, file names and summaries."""

import numpy as np

from shape_cases import case

# For each op that works on one string at a time: a string that it takes, and its other arguments.
EACH_STRING = {
    **dict.fromkeys(["StringToNumber", "StringLength", "StringLower", "StringUpper", "StringStrip"], ("1",)),
    **dict.fromkeys(["EncodeBase64", "DecodeBase64", "DecodeCompressed"], ("YWJj",)),
    **dict.fromkeys(["StringToHashBucket", "StringToHashBucketFast"], ("a", 10)),
    **dict.fromkeys(["RegexFullMatch", "StaticRegexFullMatch"], ("a", "a+")),
    **dict.fromkeys(["RegexReplace", "StaticRegexReplace"], ("a", "a+", "b")),
    "StringToHashBucketStrong": ("a", 10, [1, 2]),
    "DecodeJSONExample": ("{}",),
    "UnicodeTranscode": ("a", "UTF-8", "UTF-8"),
    "DecodeRaw": ("abcd", "int16"),
    "DecodeCSV": ("1,2", [[0], [0.0]]),
}


@case(*EACH_STRING)
def each_string(draw):
    text, *others = EACH_STRING[draw.op]
    return [draw.texts(draw.shape(), text), *others]


@case("AsString", "UnicodeScript", "SerializeTensor", "TensorSummary")
def of_numbers(draw):
    return [draw.tensor(draw.shape(), "int32")]


@case("StringFormat", "ShardedFilename", "ShardedFilespec", "MergeSummary")
@case("ScalarSummary", "HistogramSummary", "ImageSummary", "AudioSummaryV2", "TensorSummaryV2")
def one_string(draw):
    shape = draw.shape(2, 2)
    arguments = {
        "StringFormat": [[draw.tensor(shape)]],
        "ShardedFilename": ["name", draw.ints(0), draw.ints(draw.size())],
        "ShardedFilespec": ["name", draw.ints(draw.size())],
        "MergeSummary": [[draw.texts(shape, "")]],
        "ScalarSummary": [draw.texts(shape), draw.tensor(shape)],
        "HistogramSummary": ["tag", draw.tensor(shape)],
        "ImageSummary": ["tag", draw.tensor([1, *shape, 3])],
        "AudioSummaryV2": ["tag", draw.tensor(shape), 8000.0],
        "TensorSummaryV2": ["tag", draw.tensor(shape), ""],
    }
    return arguments[draw.op]


@case("StringJoin")
def join(draw):
    shape = draw.shape()
    return [[draw.texts(draw.choice([[], shape])) for _ in range(draw.size())]]


@case("ReduceJoin")
def join_along_axes(draw):
    shape = draw.shape(1)
    axes = draw.sample(range(len(shape)), draw.size(1, len(shape)))
    return [draw.texts(shape), draw.ints(axes), draw.flag()]


@case("Substr")
def substring(draw):
    shape = draw.shape(0, 2)
    places = draw.tensor(draw.choice([[], shape, shape[-1:]]), "int32")
    return [draw.texts(shape, "abc"), places, places]


@case("StringSplit", "StringSplitV2")
def split(draw):
    return [draw.texts([draw.size()], "a b"), " "]


@case("StringNGrams")
def ngrams(draw):
    splits = np.cumsum([0, *draw.shape(1)])
    return [draw.texts([splits[-1]]), draw.ints(splits), " ", [draw.size()], "", "", 0, False]


@case("UnicodeDecode", "UnicodeDecodeWithOffsets")
def code_points(draw):
    return [draw.texts(draw.shape(0, 2), "abc"), "UTF-8"]


@case("UnicodeEncode")
def from_code_points(draw):
    splits = np.cumsum([0, *draw.shape(1)])
    return [draw.tensor([splits[-1]], "int32"), draw.ints(splits), "UTF-8"]


@case("DecodePaddedRaw")
def decode_padded(draw):
    return [draw.texts(draw.shape(), "abcd"), draw.ints(4 * draw.size()), draw.choice(["uint8", "int16", "float32"])]


@case("ParseExample", "ParseSingleExample", "ParseExampleV2")
def parse(draw):
    sparse, dense, ragged = ([f"{kind}{index}" for index in range(draw.size(0, 2))] for kind in "sdr")
    dense.append("last")
    shapes = [draw.shape(0, 2) for _ in dense]
    features = {
        "sparse_keys": sparse,
        "sparse_types": ["int64"] * len(sparse),
        "dense_keys": dense,
        "dense_shapes": shapes,
        "dense_defaults": [draw.tensor(shape) for shape in shapes],
    }
    if draw.op == "ParseSingleExample":
        return dict(features, serialized=draw.texts([], ""), num_sparse=len(sparse))
    if draw.op == "ParseExample":
        return dict(features, serialized=draw.texts([draw.size()], ""), names=[])
    types = ["int64"] * len(ragged)
    features |= {"ragged_keys": ragged, "ragged_value_types": types, "ragged_split_types": types}
    return dict(features, serialized=draw.texts(draw.shape(0, 1), ""), names=[], num_sparse=len(sparse))
