"""The grouped GEMM: C[g] = A[g] @ B[g].T, accumulated in F32."""

from . import _capi
from ._launch import Launch
from ._native import struct
from ._views import FLOATS, I32, I64, Tensor
from .descs import GemmConfig, GemmDesc
from .enums import GemmLayout
from .errors import require
from .operands import Rows, Weights, activation_format
from .plan import LocalPlan
from .streams import AnyStream

_ADDRESSES = ("int64", "uint64")


class Gemm(LocalPlan[GemmDesc]):
    _desc_type = GemmDesc
    _create = _capi.shunt_gemm_plan
    _query_sizes = _capi.shunt_gemm_query_sizes

    def config(self, expected_rows: int = 0) -> GemmConfig:
        return GemmConfig._query(_capi.shunt_gemm_get_config, self._handle, expected_rows)

    def __call__(
        self,
        a: Rows | Tensor,
        b: Weights | Tensor,
        out: Tensor,
        *,
        offsets: Tensor | None = None,
        counts: Tensor | None = None,
        expected_rows: int = 0,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> None:
        """A ragged plan takes int32 `offsets` [groups + 1], and a masked one `counts` [groups]."""
        desc = self.desc
        require(desc.layout != GemmLayout.GENERAL, "a plan of the general layout is run with general()")
        is_masked = desc.layout == GemmLayout.MASKED
        launch = Launch(self.context, stream, out)
        planned_rows = desc.num_groups * desc.max_rows if is_masked else None
        rows, num_rows = Rows._of(a)._native(launch, "a", activation_format(desc.format), planned_rows, desc.k)
        c, c_stride = launch.matrix("out", out, FLOATS[desc.c_dtype], num_rows, desc.n, written=True)
        args = struct(
            "gemm_args",
            a=rows,
            b=Weights._of(b)._native(launch, "b", desc.num_groups, desc.n, desc.k),
            c=c.address,
            c_stride=c_stride,
            offsets=launch.array("offsets", offsets, I32, desc.num_groups + 1),
            counts=launch.array("counts", counts, I32, desc.num_groups),
            num_rows=0 if is_masked else num_rows,
            has_num_rows=not is_masked,
            expected_rows=expected_rows,
        )
        self._run(launch, _capi.shunt_gemm_execute, args, *self._lend(launch, workspace))

    def general(
        self,
        problems: Tensor,
        a_pointers: Tensor,
        b_pointers: Tensor,
        c_pointers: Tensor,
        *,
        a_scale_pointers: Tensor | None = None,
        b_scale_pointers: Tensor | None = None,
        row_strides: Tensor | None = None,
        expected_rows: int = 0,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> None:
        """Takes int32 `problems` [groups, 4] of M, N, K and L, and int64 addresses, whose targets are not checked."""
        groups = self.desc.num_groups
        require(self.desc.layout == GemmLayout.GENERAL, "general() needs a plan of the general layout")
        launch = Launch(self.context, stream, problems)
        args = struct(
            "gemm_args",
            problems=launch.array("problems", problems, I32, groups, 4),
            a_pointers=launch.array("a_pointers", a_pointers, _ADDRESSES, groups),
            a_scale_pointers=launch.array("a_scale_pointers", a_scale_pointers, _ADDRESSES, groups),
            b_pointers=launch.array("b_pointers", b_pointers, _ADDRESSES, groups),
            b_scale_pointers=launch.array("b_scale_pointers", b_scale_pointers, _ADDRESSES, groups),
            c_pointers=launch.array("c_pointers", c_pointers, _ADDRESSES, groups),
            row_strides=launch.array("row_strides", row_strides, I64, groups, 3),
            expected_rows=expected_rows,
        )
        self._run(launch, _capi.shunt_gemm_execute, args, *self._lend(launch, workspace))
