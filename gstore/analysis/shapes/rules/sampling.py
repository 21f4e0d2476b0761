"""Random ops."""

from gstore.analysis.shapes import small
from gstore.analysis.shapes.operation import Operation, rule
from gstore.analysis.shapes.shape_info import SCALAR, Fact


@rule("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "ParameterizedTruncatedNormal")
@rule("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomUniformFullInt")
@rule("StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2")
@rule("StatelessRandomNormal", "StatelessRandomNormalV2", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
@rule("StatelessParameterizedTruncatedNormal", "StatelessRandomBinomial", "StatelessRandomPoisson")
@rule("StatelessRandomGammaV2", "StatelessRandomGammaV3", "NonDeterministicInts")
def sample(node: Operation) -> Fact:
    return Fact(small.vector(node.inputs[0]))


@rule("StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormalV2")
@rule("StatefulTruncatedNormal", "StatefulRandomBinomial")
def sample_from_generator(node: Operation) -> Fact:
    return Fact(small.vector(node.inputs[2]))


@rule("RandomGamma", "RandomPoissonV2")
def sample_for_each_parameter(node: Operation) -> Fact:
    sizes, parameters = node.inputs
    return Fact(small.joined(small.vector(sizes), parameters.dims))


@rule("Multinomial", "StatelessMultinomial")
def multinomial(node: Operation) -> Fact:
    return Fact((small.size_at(node.inputs[0], 0), node.inputs[1].scalar))


@rule("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(node: Operation) -> list[Fact]:
    return [Fact((1,)), Fact((2,)), SCALAR][: node.output_count]


@rule("RngReadAndSkip")
def generator_state(node: Operation) -> Fact:
    return Fact((3,))


@rule("UniformCandidateSampler", "LogUniformCandidateSampler", "LearnedUnigramCandidateSampler")
@rule("ThreadUnsafeUnigramCandidateSampler", "FixedUnigramCandidateSampler", "AllCandidateSampler")
def candidates(node: Operation) -> list[Fact]:
    sampled = Fact((node.number("num_sampled"),))
    return [sampled, Fact((small.size_at(node.inputs[0], 0), node.number("num_true"))), sampled]
