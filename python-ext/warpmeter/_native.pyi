from os import PathLike
from typing import final

__all__ = ["VERSION", "Error", "Monitor", "Window"]

VERSION: str

class Error(RuntimeError): ...

@final
class Window: ...

@final
class Monitor:
    def __new__(
        cls,
        socket: str | PathLike[str] | None,
        procfs: str | PathLike[str] | None,
        sysfs: str | PathLike[str] | None,
        nvml: str | PathLike[str] | None,
        interval: float,
        stand_in: bool,
        command: str | None,
    ) -> Monitor: ...
    def snapshot(self, kernels: bool) -> str: ...
    def gains(self) -> str: ...
    def set(self, pid: int | None, assignments: list[str]) -> str: ...
    def begin(self) -> Window: ...
    def end(self, window: Window) -> tuple[str, int | None]: ...
    def close(self) -> None: ...
