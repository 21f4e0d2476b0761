"""Strings, the parsing of records, file names and summaries."""

from functools import reduce

from gstore.analysis.shapes import shape_info, shape_math
from gstore.analysis.shapes.constraints import broadcast
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.layout import byte_size
from gstore.analysis.shapes.shape_info import SCALAR, Dims, ShapeInfo

_VECTOR = ShapeInfo((None,))


@rule("AsString", "StringToNumber", "StringLength", "StringLower", "StringUpper", "StringStrip")
@rule("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", "EncodeBase64", "DecodeBase64")
@rule("RegexFullMatch", "StaticRegexFullMatch", "RegexReplace", "StaticRegexReplace")
@rule("DecodeCompressed", "DecodeJSONExample", "UnicodeScript", "UnicodeTranscode")
def each_string(node: Operation) -> ShapeInfo:
    """Infer an op that works on one string at a time, and so keeps the shape."""
    return ShapeInfo(node.inputs[0].dims)


@rule("ShardedFilename", "ShardedFilespec", "ReadFile", "StringFormat", "SerializeTensor", "SummaryWriter")
@rule("ScalarSummary", "HistogramSummary", "ImageSummary", "AudioSummaryV2", "MergeSummary")
@rule("TensorSummary", "TensorSummaryV2")
def one_string(node: Operation) -> ShapeInfo:
    """Infer an op that gives a scalar, such as a file name, a file's contents or a summary."""
    return SCALAR


@rule("StringJoin")
def join(node: Operation) -> ShapeInfo:
    """Infer StringJoin, whose inputs and result have one shape, except that scalars go with any shape."""
    shapes = [each.dims for each in node.inputs if each.dims != ()]
    return ShapeInfo(reduce(shape_info.merged, shapes)) if shapes else SCALAR


@rule("Substr")
def substring(node: Operation) -> ShapeInfo:
    """Infer Substr, whose strings and positions broadcast."""
    strings, positions, _ = node.inputs
    return ShapeInfo(broadcast(strings.dims, positions.dims))


@rule("StringSplit", "StringSplitV2")
def split(node: Operation) -> list[ShapeInfo]:
    """Infer StringSplit, which gives a sparse matrix with an unknown number of values."""
    return [ShapeInfo((None, 2)), _VECTOR, ShapeInfo((2,))]


@rule("StringNGrams")
def ngrams(node: Operation) -> list[ShapeInfo]:
    """Infer StringNGrams: an unknown number of n-grams, and as many splits as it was given."""
    return [_VECTOR, ShapeInfo((node.inputs[1].elements,))]


@rule("UnicodeDecode", "UnicodeDecodeWithOffsets")
def code_points(node: Operation) -> list[ShapeInfo]:
    """Infer UnicodeDecode: one more split than there are strings, and code points and any offsets of unknown number."""
    return [ShapeInfo((shape_math.total(node.inputs[0].elements, 1),)), _VECTOR, _VECTOR][: node.output_count]


@rule("UnicodeEncode")
def from_code_points(node: Operation) -> ShapeInfo:
    """Infer UnicodeEncode, which gives one string fewer than it has splits."""
    return ShapeInfo((shape_math.total(node.inputs[1].elements, -1),))


@rule("DecodeRaw")
def decode_raw(node: Operation) -> ShapeInfo:
    """Infer DecodeRaw, which adds a last axis of unknown size."""
    return ShapeInfo(shape_math.concat(node.inputs[0].dims, (None,)))


@rule("DecodePaddedRaw")
def decode_padded(node: Operation) -> ShapeInfo:
    """Infer DecodePaddedRaw, which adds a last axis with as many elements as the fixed length holds."""
    strings, length = node.inputs
    count = shape_math.quotient(length.scalar, byte_size(node.dtype("out_type")), strings)
    return ShapeInfo(shape_math.concat(strings.dims, (count,)))


@rule("DecodeCSV")
def decode_csv(node: Operation) -> ShapeInfo:
    """Infer DecodeCSV, whose columns are each shaped like the records."""
    return ShapeInfo(node.inputs[0].dims)


def _features(batch: Dims, sparse_count: int, dense: list[Dims]) -> list[ShapeInfo]:
    """Return a parser's outputs: the indices, values and shapes of the sparse features, then the dense ones."""
    rank = None if batch is None else len(batch) + 1
    indices = [ShapeInfo((None, rank))] * sparse_count
    values = [_VECTOR] * sparse_count
    shapes = [ShapeInfo((rank,))] * sparse_count
    return indices + values + shapes + [ShapeInfo(shape_math.concat(batch, dims)) for dims in dense]


@rule("ParseExample")
def parse_batch(node: Operation) -> list[ShapeInfo]:
    """Infer ParseExample, which gives the sparse and dense features of a vector of records."""
    return _features((shape_math.size_at(node.inputs[0], 0),), node.number("Nsparse"), node.shapes("dense_shapes"))


@rule("ParseSingleExample")
def parse_one(node: Operation) -> list[ShapeInfo]:
    """Infer ParseSingleExample, which gives the sparse and dense features of one record."""
    return _features((), node.number("num_sparse"), node.shapes("dense_shapes"))


@rule("ParseExampleV2")
def parse(node: Operation) -> list[ShapeInfo]:
    """Infer ParseExampleV2: the sparse and dense features, and then the values and splits of the ragged ones."""
    batch = node.inputs[0].dims
    features = _features(batch, node.number("num_sparse"), node.shapes("dense_shapes"))
    ragged_count = (node.output_count - len(features)) // 2
    splits = ShapeInfo((shape_math.total(shape_math.size_at(node.inputs[0], 0), 1),))
    return features + [_VECTOR] * ragged_count + [splits] * ragged_count
