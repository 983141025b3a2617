"""What the emulator raises."""


class EmulationError(RuntimeError):
    """A kernel or a launch did something that fails, or is undefined, on a GPU."""


class Fault(Exception):
    """An error in one lane (by default the first active one). The scheduler adds where it happened."""

    def __init__(self, reason: str, lane: int | None = None) -> None:
        super().__init__(reason)
        self.lane = lane
