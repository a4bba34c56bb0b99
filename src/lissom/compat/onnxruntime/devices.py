"""ONNX Runtime's descriptions of where memory is. All of Lissom's is the CPU's."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from lissom.compat.onnxruntime.errors import NotServedError


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


@dataclass(frozen=True)
class OrtDevice:
    _device_id: int
    _vendor_id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice(device_id, max(vendor_id, 0))

    def device_id(self) -> int:
        return self._device_id

    def device_vendor_id(self) -> int:
        return self._vendor_id

    def device_type(self) -> int:
        return 0

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_vendor_id = 0
    device_mem_type = OrtDeviceMemoryType.DEFAULT

    def __post_init__(self) -> None:
        check_device(self.name)
        # There is one, whichever is asked for.
        self.device_id = 0


class OrtArenaCfg:
    """Settings for an allocator. Lissom plans each program's arena when it compiles, so they have no effect."""

    def __init__(self, *settings: object) -> None: ...


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_config: OrtArenaCfg | None) -> None:
    """Programs have arenas of their own, so there is no allocator to share."""


def cpu_memory() -> OrtMemoryInfo:
    return OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise NotServedError(f"Lissom has memory only on 'cpu', not on {device_type!r}")
