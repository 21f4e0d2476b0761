"""The shipped list of TensorFlow's CPU kernels."""

import gzip
from collections import Counter

from graphs import ROOT

from gstore import proto
from gstore.tf.ops.registry import cpu_kernels


def test_every_kernel_is_found_under_its_op():
    data = gzip.decompress((ROOT / "gstore/tf/ops/cpu_kernels.pb.gz").read_bytes())
    shipped = Counter(kernel.op for kernel in proto.KernelList.FromString(data).kernel)
    assert Counter(kernel.op for op in [*shipped, "Absent"] for kernel in cpu_kernels(op)) == shipped
