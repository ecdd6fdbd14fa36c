"""Praat's TextGrid files, reduced to tiers of labelled intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from senone.errors import SenoneError
from senone.io.files import replacing

Interval = tuple[float, float, str]


def read_textgrid(path: Path) -> dict[str, list[Interval]]:
    """The labelled intervals of each interval tier."""
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        grid = textgrid.openTextgrid(
            str(path), includeEmptyIntervals=False, reportingMode="silence", duplicateNamesMode="rename"
        )
    except UnicodeError:
        raise SenoneError("is neither UTF-8 nor UTF-16 text: save it as one of them", path) from None
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError) as error:
        raise SenoneError(f"is not a TextGrid in Praat's long or short text format ({error})", path) from None
    return {
        tier.name: [(start, end, label) for start, end, label in tier.entries if label.strip()]
        for tier in grid.tiers
        if isinstance(tier, textgrid.IntervalTier)
    }


def write_textgrid(path: Path, tiers: Mapping[str, Sequence[Interval]], duration: float) -> None:
    from praatio import textgrid

    grid = textgrid.Textgrid(0, duration)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, list(intervals), 0, duration))
    with replacing(path) as temporary:
        grid.save(str(temporary), "long_textgrid", includeBlankSpaces=True, reportingMode="error")
