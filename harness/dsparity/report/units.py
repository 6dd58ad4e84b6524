"""Figures as short text. One that was not measured is a dash."""

ABSENT = "-"


def size(count: int | None) -> str:
    if count is None:
        return ABSENT
    value = float(count)
    for unit in ("B", "kB", "MB", "GB"):
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:.3g}TB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    return f"{seconds * 1000:.3g}ms" if seconds < 0.9995 else f"{seconds:.1f}s"


def difference(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.1e}" if value else "0"


def ratio(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.1f}x"


def count(value: int | None) -> str:
    return ABSENT if value is None else str(value)


def counted(count: int, noun: str = "scenario") -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
