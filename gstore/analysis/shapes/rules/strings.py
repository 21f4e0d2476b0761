"""Strings, the parsing of records, file names and summaries."""

from functools import reduce

from gstore.analysis.shapes import shape_info, small
from gstore.analysis.shapes.demands import broadcast
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.rules.layout import byte_size
from gstore.analysis.shapes.shape_info import SCALAR, Dims, ShapeInfo

_VECTOR = ShapeInfo((None,))


@rule("AsString", "StringToNumber", "StringLength", "StringLower", "StringUpper", "StringStrip")
@rule("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", "EncodeBase64", "DecodeBase64")
@rule("RegexFullMatch", "StaticRegexFullMatch", "RegexReplace", "StaticRegexReplace")
@rule("DecodeCompressed", "DecodeJSONExample", "UnicodeScript", "UnicodeTranscode")
def each_string(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)


@rule("ShardedFilename", "ShardedFilespec", "ReadFile", "StringFormat", "SerializeTensor", "SummaryWriter")
@rule("ScalarSummary", "HistogramSummary", "ImageSummary", "AudioSummaryV2", "MergeSummary")
@rule("TensorSummary", "TensorSummaryV2")
def one_string(node: Operation) -> ShapeInfo:
    return SCALAR


@rule("StringJoin")
def join(node: Operation) -> ShapeInfo:
    """Scalars go with any shape."""
    shapes = [each.dims for each in node.inputs if each.dims != ()]
    return ShapeInfo(reduce(shape_info.merged, shapes)) if shapes else SCALAR


@rule("Substr")
def substring(node: Operation) -> ShapeInfo:
    strings, positions, _ = node.inputs
    return ShapeInfo(broadcast(strings.dims, positions.dims))


@rule("StringSplit", "StringSplitV2")
def split(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((None, 2)), _VECTOR, ShapeInfo((2,))]


@rule("StringNGrams")
def ngrams(node: Operation) -> list[ShapeInfo]:
    return [_VECTOR, ShapeInfo((node.inputs[1].elements,))]


@rule("UnicodeDecode", "UnicodeDecodeWithOffsets")
def code_points(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((small.total(node.inputs[0].elements, 1),)), _VECTOR, _VECTOR][: node.output_count]


@rule("UnicodeEncode")
def from_code_points(node: Operation) -> ShapeInfo:
    return ShapeInfo((small.total(node.inputs[1].elements, -1),))


@rule("DecodeRaw")
def decode_raw(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.joined(node.inputs[0].dims, (None,)))


@rule("DecodePaddedRaw")
def decode_padded(node: Operation) -> ShapeInfo:
    strings, length = node.inputs
    count = small.quotient(length.scalar, byte_size(node.dtype("out_type")), strings)
    return ShapeInfo(small.joined(strings.dims, (count,)))


@rule("DecodeCSV")
def decode_csv(node: Operation) -> ShapeInfo:
    return ShapeInfo(node.inputs[0].dims)


def _features(batch: Dims, sparse_count: int, dense: list[Dims]) -> list[ShapeInfo]:
    """The indices, values and shapes of the sparse features, and then the dense features."""
    rank = None if batch is None else len(batch) + 1
    sparse = [fact for fact in (ShapeInfo((None, rank)), _VECTOR, ShapeInfo((rank,))) for _ in range(sparse_count)]
    return sparse + [ShapeInfo(small.joined(batch, dims)) for dims in dense]


@rule("ParseExample")
def parse_batch(node: Operation) -> list[ShapeInfo]:
    return _features((small.size_at(node.inputs[0], 0),), node.number("Nsparse"), node.shapes("dense_shapes"))


@rule("ParseSingleExample")
def parse_one(node: Operation) -> list[ShapeInfo]:
    return _features((), node.number("num_sparse"), node.shapes("dense_shapes"))


@rule("ParseExampleV2")
def parse(node: Operation) -> list[ShapeInfo]:
    batch = node.inputs[0].dims
    features = _features(batch, node.number("num_sparse"), node.shapes("dense_shapes"))
    ragged_count = (node.output_count - len(features)) // 2
    splits = ShapeInfo((small.total(small.size_at(node.inputs[0], 0), 1),))
    return features + [_VECTOR] * ragged_count + [splits] * ragged_count
