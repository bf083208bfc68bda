"""Which of a reader's verdicts still apply after the study has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from octdaemon.domain.results import Outcome
from octdaemon.store.reading.readings import EyeVerdict, Verdict


class CurrentEye(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def outcome(self) -> Outcome: ...
    @property
    def version(self) -> str: ...
    @property
    def series_ids(self) -> list[int]: ...


@dataclass(frozen=True, kw_only=True)
class Carryover:
    source_key: str  # differs from the eye's key after a laterality correction
    source: EyeVerdict
    is_eye_unchanged: bool
    is_kept: bool


def carry_over_verdicts(
    eyes: Sequence[CurrentEye], verdicts: Mapping[str, EyeVerdict], *, is_study_unchanged: bool
) -> dict[str, Carryover]:
    """Map each eye's key to its earlier verdict. A new eye has no item."""
    carryovers = {}
    # If two verdicts map to one eye, the more severe is assigned last.
    for source_key, source in sorted(verdicts.items(), key=lambda item: item[1].verdict.severity):
        if eye := _find_eye(eyes, source_key, source.series_id):
            is_unchanged = is_study_unchanged or (eye.key, eye.version) == (source_key, source.eye_version)
            carryovers[eye.key] = Carryover(
                source_key=source_key,
                source=source,
                is_eye_unchanged=is_unchanged,
                is_kept=is_unchanged or _survives_change(source, eye.outcome),
            )
    return carryovers


def _find_eye(eyes: Sequence[CurrentEye], key: str, series_id: int | None) -> CurrentEye | None:
    """A verdict follows its series to another laterality."""
    candidates = [eye for eye in eyes if series_id in eye.series_ids or eye.key == key]
    return max(candidates, key=lambda eye: (series_id in eye.series_ids, eye.key == key), default=None)


def _survives_change(source: EyeVerdict, outcome: Outcome) -> bool:
    """New images do not cancel what the reader saw, and an old verdict must not mask a more severe new outcome."""
    is_own_finding = source.overrides or source.verdict is Verdict.ABNORMAL
    return is_own_finding and source.verdict.severity >= Verdict.confirming(outcome).severity
