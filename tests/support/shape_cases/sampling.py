"""Cases for random ops."""

import numpy as np

from shape_cases import case

PHILOX = 1


def parameters(op):
    """Return the parameters of an op's distribution, which come after its shape and its seed or generator."""
    by_word = {
        "UniformInt": [0, 5],
        "Parameterized": [0.0, 1.0, -1.0, 1.0],
        "Binomial": [3.0, 0.5],
        "Poisson": [2.0, "int32"],
        "Gamma": [2.0],
    }
    return next((values for word, values in by_word.items() if word in op), [])


def key_and_counter():
    return [np.ones(1, "uint64"), np.ones(2, "uint64"), PHILOX]


def generator(draw):
    return draw.variable(np.ones(3, "int64"))


@case("RandomUniformInt", "ParameterizedTruncatedNormal", "NonDeterministicInts")
def unseeded(draw):
    return [draw.ints(draw.shape(1)), *parameters(draw.op)]


@case("StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomUniformFullInt")
@case("StatelessRandomNormal", "StatelessTruncatedNormal", "StatelessParameterizedTruncatedNormal")
@case("StatelessRandomBinomial", "StatelessRandomPoisson", "StatelessRandomGammaV2")
def seeded(draw):
    return [draw.ints(draw.shape()), draw.ints([1, 2]), *parameters(draw.op)]


@case("StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2")
@case("StatelessRandomNormalV2", "StatelessTruncatedNormalV2", "StatelessRandomGammaV3")
def keyed(draw):
    return [draw.ints(draw.shape()), *key_and_counter(), *parameters(draw.op)]


@case("StatelessShuffle")
def shuffle(draw):
    return [draw.tensor(draw.shape()), *key_and_counter()]


@case("StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormalV2")
@case("StatefulTruncatedNormal", "StatefulRandomBinomial")
def from_generator(draw):
    return [generator(draw), PHILOX, draw.ints(draw.shape()), *parameters(draw.op)]


@case("RngReadAndSkip")
def skip(draw):
    return [generator(draw), PHILOX, draw.size()]


@case("RandomGamma", "RandomPoissonV2")
def for_each_parameter(draw):
    return [draw.ints(draw.shape()), draw.tensor(draw.shape(0, 2))]


@case("Multinomial", "StatelessMultinomial")
def multinomial(draw):
    seed = [draw.ints([1, 2])] if draw.op == "StatelessMultinomial" else []
    return [draw.tensor(draw.shape(2, 2)), draw.ints(draw.size()), *seed]


@case("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", "StatelessRandomGetAlg")
def keys(draw):
    return [] if draw.op == "StatelessRandomGetAlg" else [draw.ints([1, 2])]


@case("UniformCandidateSampler", "LogUniformCandidateSampler", "LearnedUnigramCandidateSampler")
@case("ThreadUnsafeUnigramCandidateSampler", "FixedUnigramCandidateSampler", "AllCandidateSampler")
def candidates(draw):
    rows, true_count = draw.shape(2, 2)
    classes = draw.tensor([rows, true_count], "int64")
    arguments = {"true_classes": classes, "num_true": true_count, "num_sampled": draw.size(2), "unique": draw.flag()}
    if draw.op != "AllCandidateSampler":
        arguments["range_max"] = 8
    if draw.op == "FixedUnigramCandidateSampler":
        arguments["unigrams"] = [1.0] * 8
    return arguments


@case("ComputeAccidentalHits")
def accidental_hits(draw):
    shape = draw.shape(2, 2)
    return [draw.tensor(shape, "int64"), draw.tensor([draw.size()], "int64"), shape[1]]
