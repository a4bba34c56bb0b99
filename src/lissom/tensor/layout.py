"""`lissom.Layout`."""

from __future__ import annotations

import enum


class Layout(enum.Enum):
    """How a tensor's elements are stored. The values are PyTorch's names."""

    STRIDED = "strided"
    SPARSE_COO = "sparse_coo"
    SPARSE_CSR = "sparse_csr"
    SPARSE_CSC = "sparse_csc"
    SPARSE_BSR = "sparse_bsr"
    SPARSE_BSC = "sparse_bsc"

    @property
    def code(self) -> int:
        """The native code in Smile's tensor API: 0 for strided, 1 for COO and 2 for every compressed layout."""
        return {Layout.STRIDED: 0, Layout.SPARSE_COO: 1}.get(self, 2)


BLOCKED = (Layout.SPARSE_BSR, Layout.SPARSE_BSC)
BY_COLUMN = (Layout.SPARSE_CSC, Layout.SPARSE_BSC)
