"""Random ops."""

from gstore.analysis.shapes import small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, ShapeInfo


@rule("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "ParameterizedTruncatedNormal")
@rule("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomUniformFullInt")
@rule("StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2")
@rule("StatelessRandomNormal", "StatelessRandomNormalV2", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
@rule("StatelessParameterizedTruncatedNormal", "StatelessRandomBinomial", "StatelessRandomPoisson")
@rule("StatelessRandomGammaV2", "StatelessRandomGammaV3", "NonDeterministicInts")
def sample(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.vector(node.inputs[0]))


@rule("StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormalV2")
@rule("StatefulTruncatedNormal", "StatefulRandomBinomial")
def sample_from_generator(node: Operation) -> ShapeInfo:
    return ShapeInfo(small.vector(node.inputs[2]))


@rule("RandomGamma", "RandomPoissonV2")
def sample_for_each_parameter(node: Operation) -> ShapeInfo:
    sizes, parameters = node.inputs
    return ShapeInfo(small.joined(small.vector(sizes), parameters.dims))


@rule("Multinomial", "StatelessMultinomial")
def multinomial(node: Operation) -> ShapeInfo:
    return ShapeInfo((small.size_at(node.inputs[0], 0), node.inputs[1].scalar))


@rule("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(node: Operation) -> list[ShapeInfo]:
    return [ShapeInfo((1,)), ShapeInfo((2,)), SCALAR][: node.output_count]


@rule("RngReadAndSkip")
def generator_state(node: Operation) -> ShapeInfo:
    return ShapeInfo((3,))


@rule("UniformCandidateSampler", "LogUniformCandidateSampler", "LearnedUnigramCandidateSampler")
@rule("ThreadUnsafeUnigramCandidateSampler", "FixedUnigramCandidateSampler", "AllCandidateSampler")
def candidates(node: Operation) -> list[ShapeInfo]:
    sampled = ShapeInfo((node.number("num_sampled"),))
    return [sampled, ShapeInfo((small.size_at(node.inputs[0], 0), node.number("num_true"))), sampled]
