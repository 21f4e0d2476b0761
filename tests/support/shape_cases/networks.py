"""Cases for biases, normalization, losses, recurrent cells and optimizers."""

import inspect

import numpy as np

from shape_cases import case, worked

worked("BatchNormWithGlobalNormalization", [[None, 4, 4, 3], [3], [3], [3], [3]], ["[?,4,4,3]"])
_STATE = [2, None, 8]
_CUDNN = [[5, None, 3], _STATE, _STATE, [None]]
_RESULTS = ["[5,?,16]", "[2,?,8]", "[2,?,8]", "[*]"]
worked("CudnnRNN", _CUDNN, _RESULTS, direction="bidirectional")
worked("CudnnRNNV2", _CUDNN, [*_RESULTS, "[*]"], direction="bidirectional")
worked("CudnnRNNV3", [*_CUDNN, [None]], [*_RESULTS, "[*]"], direction="bidirectional")
for _version, _more in (("", 7), ("V2", 8), ("V3", 9)):
    worked(f"CudnnRNNBackprop{_version}", _CUDNN + [None] * _more, ["[5,?,3]", "[2,?,8]", "[2,?,8]", "[?]"])
worked("CudnnRNNParamsSize", [[], [], []], ["[1]"])
worked("CudnnRNNCanonicalToParams", [[], [], [], [3, 3], [3]], ["[?]"], num_params=1)
worked("CudnnRNNCanonicalToParamsV2", [[], [], [], [3, 3], [3]], ["[?]"], num_params_weights=1, num_params_biases=1)


@case("BiasAdd", "BiasAddV1", "BiasAddGrad")
def bias(draw):
    shape = draw.shape(2)
    data_format = [] if draw.op == "BiasAddV1" else [draw.choice(["NHWC", "NCHW"][: len(shape) - 1])]
    bias = [] if draw.op == "BiasAddGrad" else [draw.tensor([shape[1 if data_format == ["NCHW"] else -1]])]
    return [draw.tensor(shape), *bias, *data_format]


@case("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
@case("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm(draw):
    shape = draw.shape(4, 4)
    data_format = draw.choice(["NHWC", "NCHW"])
    tensors = [draw.tensor(shape) for _ in range(1 + ("Grad" in draw.op))]
    count = 6 if draw.op.endswith("GradV3") else 5
    tensors += [draw.tensor([shape[data_format.index("C")]]) for _ in range(count - len(tensors))]
    return [*tensors, 0.001, *([] if "Grad" in draw.op else [1.0]), data_format]


@case("Softmax", "LogSoftmax")
def softmax(draw):
    return [draw.tensor(draw.shape(1))]


@case("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(draw):
    shape = [draw.size(), draw.size(2)]
    return [draw.tensor(shape), draw.tensor(shape[:1], "int32") if "Sparse" in draw.op else draw.tensor(shape)]


@case("CTCLoss")
@case("CTCLossV2", runs=False)
def temporal_loss(draw):
    steps = draw.size(2)
    return [draw.tensor([steps, 1, draw.size(3)]), np.zeros((1, 2), "int64"), [1], [steps]]


@case("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2")
def long_short_term(draw):
    steps, batch, width, units = draw.shape(4, 4)
    data = [draw.tensor([batch, width])] if "Cell" in draw.op else [np.int64(steps), draw.tensor([steps, batch, width])]
    shapes = [[batch, units]] * 2 + [[width + units, 4 * units]] + [[units]] * 3 + [[4 * units]]
    return [*data, *(draw.tf.ones(shape) for shape in shapes)]


@case("GRUBlockCell")
def gated(draw):
    batch, width, units = draw.shape(3, 3)
    shapes = [[batch, width], [batch, units], [width + units, 2 * units], [width + units, units], [2 * units], [units]]
    return [draw.tensor(shape) for shape in shapes]


_SLOTS = {"var", "m", "v", "accum", "accum_update", "linear", "mg", "ms", "mom"}
_SLOTS |= {"gradient_accumulator", "gradient_squared_accumulator"}


@case("ApplyAdaMax", "ApplyAdadelta", "ApplyAdagrad", "ApplyAdagradDA", "ApplyAdagradV2", "ApplyAdam", runs=False)
@case("ApplyAddSign", "ApplyCenteredRMSProp", "ApplyFtrl", "ApplyFtrlV2", "ApplyGradientDescent", runs=False)
@case("ApplyMomentum", "ApplyPowerSign", "ApplyProximalAdagrad", "ApplyProximalGradientDescent", runs=False)
@case("ApplyRMSProp", "SparseApplyAdadelta", "SparseApplyAdagrad", "SparseApplyAdagradDA", runs=False)
@case("SparseApplyAdagradV2", "SparseApplyCenteredRMSProp", "SparseApplyFtrl", "SparseApplyFtrlV2", runs=False)
@case("SparseApplyMomentum", "SparseApplyProximalAdagrad", "SparseApplyProximalGradientDescent", runs=False)
@case("SparseApplyRMSProp", "ResourceApplyAdaMax", "ResourceApplyAdadelta", "ResourceApplyAdagrad", runs=False)
@case("ResourceApplyAdagradDA", "ResourceApplyAdagradV2", "ResourceApplyAdam", "ResourceApplyAddSign", runs=False)
@case("ResourceApplyCenteredRMSProp", "ResourceApplyFtrl", "ResourceApplyFtrlV2", "ResourceApplyMomentum", runs=False)
@case("ResourceApplyGradientDescent", "ResourceApplyPowerSign", "ResourceApplyProximalAdagrad", runs=False)
@case("ResourceApplyProximalGradientDescent", "ResourceApplyRMSProp", runs=False)
def optimizer(draw):
    shape = draw.shape(1)

    def argument(name):
        if name in _SLOTS and draw.op.startswith("Resource"):
            return draw.raw.VarHandleOp(shape=shape, dtype="float32")
        if name in _SLOTS:
            return draw.raw.VariableV2(shape=shape, dtype="float32")
        if name in ("grad", "delta"):
            return draw.tensor(shape)
        return {"indices": [0] * shape[0], "global_step": np.int64(1)}.get(name, 0.5)

    parameters = inspect.signature(getattr(draw.raw, draw.op)).parameters.values()
    return {each.name: argument(each.name) for each in parameters if each.default is each.empty}
