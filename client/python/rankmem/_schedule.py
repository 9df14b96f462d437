"""Schedule is an immutable choice of the steps to trace.

Every step records its allocations. A traced step also records its operators, which costs more.
"""

import dataclasses
from typing import Self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """Steps to trace, with the meaning of `torch.profiler.schedule`.

    After `skip_first` steps, each cycle passes over `wait` and `warmup` steps and then traces
    `active` ones. There are `repeat` cycles; 0 means no end. With `skip_first_wait`, the first
    cycle does not wait.
    """

    skip_first: int = 0
    wait: int = 0
    warmup: int = 0
    active: int = 1
    repeat: int = 0
    skip_first_wait: int = 0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            least = 1 if name == "active" else 0
            if not isinstance(value, int) or not least <= value < 2**60:
                raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a schedule such as `wait=100,active=2`."""
        names = [field.name for field in dataclasses.fields(cls)]
        values = {}
        for item in text.replace(",", " ").split():
            name, _, value = item.partition("=")
            if name not in names or not value.isdecimal():
                raise ValueError(
                    f"cannot read {item!r}. Write NAME=NUMBER, as in wait=100,active=2, "
                    f"where NAME is one of {', '.join(names)}"
                )
            values[name] = int(value)
        return cls(**values)
