"""Random ops."""

from gstore.analysis.shapes import shape_math
from gstore.analysis.shapes.constraints import same_size
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, ShapeInfo
from gstore.tf.ops.registry import builtin_ops

_SEED_LENGTHS = {"seed": 2, "key": 1}  # by the name of a stateless op's input


@rule("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "ParameterizedTruncatedNormal")
@rule("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomUniformFullInt")
@rule("StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2")
@rule("StatelessRandomNormal", "StatelessRandomNormalV2", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
@rule("StatelessParameterizedTruncatedNormal", "StatelessRandomBinomial", "StatelessRandomPoisson")
@rule("StatelessRandomGammaV2", "StatelessRandomGammaV3", "NonDeterministicInts")
def sample(node: Operation) -> ShapeInfo:
    """Infer a random op whose shape is listed in its first input."""
    for argument, given in zip(builtin_ops()[node.op].input_arg, node.inputs, strict=False):
        if length := _SEED_LENGTHS.get(argument.name):
            same_size(given.elements, length, f"the {argument.name} {given} must have the shape [{length}]")
    return ShapeInfo(shape_math.vector_values(node.inputs[0]))


@rule("StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormalV2")
@rule("StatefulTruncatedNormal", "StatefulRandomBinomial")
def sample_from_generator(node: Operation) -> ShapeInfo:
    """Infer a random op that draws from a generator, whose shape is listed in its third input."""
    return ShapeInfo(shape_math.vector_values(node.inputs[2]))


@rule("RandomGamma", "RandomPoissonV2")
def sample_for_each_parameter(node: Operation) -> ShapeInfo:
    """Infer RandomGamma and RandomPoissonV2: the listed shape, followed by the shape of the parameters."""
    sizes, parameters = node.inputs
    return ShapeInfo(shape_math.concat(shape_math.vector_values(sizes), parameters.dims))


@rule("Multinomial", "StatelessMultinomial")
def multinomial(node: Operation) -> ShapeInfo:
    """Infer Multinomial: the batch by the number of samples."""
    return ShapeInfo((shape_math.size_at(node.inputs[0], 0), node.inputs[1].scalar))


@rule("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(node: Operation) -> list[ShapeInfo]:
    """Infer the expansion of a seed: a key of one element, a counter of two, and any scalar algorithm."""
    return [ShapeInfo((1,)), ShapeInfo((2,)), SCALAR][: node.output_count]


@rule("RngReadAndSkip")
def generator_state(node: Operation) -> ShapeInfo:
    """Infer RngReadAndSkip, which gives a generator's state as three numbers."""
    return ShapeInfo((3,))


@rule("UniformCandidateSampler", "LogUniformCandidateSampler", "LearnedUnigramCandidateSampler")
@rule("ThreadUnsafeUnigramCandidateSampler", "FixedUnigramCandidateSampler", "AllCandidateSampler")
def candidates(node: Operation) -> list[ShapeInfo]:
    """Infer a candidate sampler: the samples, and the expected counts of the true classes and of the samples."""
    sampled = ShapeInfo((node.number("num_sampled"),))
    return [sampled, ShapeInfo((shape_math.size_at(node.inputs[0], 0), node.number("num_true"))), sampled]
