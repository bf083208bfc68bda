"""The reading form: parsing a submission, and the values that the form starts with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Form, Request
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError

from octdaemon.store.reading.carryover import Carryover, carry_over_verdicts
from octdaemon.store.reading.readings import Choice, EyeVerdict, Reading, Verdict
from octdaemon.web.studies import MAX_NOTE_CHARACTERS, Evidence

_VERDICTS = TypeAdapter(dict[str, EyeVerdict])
_EYE_FIELDS = ("verdict", "finding", "outcome", "series_id", "eye_version")


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A reader's unsaved input, with the study version and latest reading ID that it was entered against."""

    version: str
    follows: int
    verdicts: dict[str, EyeVerdict]
    note: str


@dataclass(frozen=True, kw_only=True)
class EyeField:
    choice: Choice
    from_reading: Carryover | None
    from_draft: Carryover | None


@dataclass(frozen=True, kw_only=True)
class FormValues:
    eyes: dict[str, EyeField]
    note: str
    orphaned_verdicts: dict[str, EyeVerdict]  # of eyes that are no longer in the study


async def _parse_verdicts(request: Request) -> dict[str, EyeVerdict]:
    form = await request.form()
    keys = [name.removeprefix("verdict-") for name in form if name.startswith("verdict-")]
    try:
        return _VERDICTS.validate_python(
            {key: {field: form.get(f"{field}-{key}") or None for field in _EYE_FIELDS} for key in keys}
        )
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def _parse_draft(
    verdicts: Annotated[dict[str, EyeVerdict], Depends(_parse_verdicts)],
    version: Annotated[str, Form()],
    follows: Annotated[int, Form()],
    note: Annotated[str, Form(max_length=MAX_NOTE_CHARACTERS)] = "",
) -> Draft:
    return Draft(version=version, follows=follows, verdicts=verdicts, note=note)


SubmittedDraft = Annotated[Draft, Depends(_parse_draft)]


def restore_draft(reading: Reading, follows: int) -> Draft:
    return Draft(version=reading.version, follows=follows, verdicts=dict(reading.decisions), note=reading.note)


def is_saved_as(draft: Draft, reading: Reading) -> bool:
    choices = {key: verdict.to_choice() for key, verdict in draft.verdicts.items()}
    saved_choices = {key: decision.to_choice() for key, decision in reading.decisions.items()}
    return (draft.version, choices, draft.note.strip()) == (reading.version, saved_choices, reading.note)


def get_form_values(evidence: Evidence, draft: Draft | None) -> FormValues:
    """Precedence: the draft, then the latest reading, then the model's outcome."""
    saved = restore_draft(evidence.readings[0], evidence.follows) if evidence.readings else None
    (from_reading, orphaned_in_reading), (from_draft, orphaned_in_draft) = (
        _carry_over(evidence, source) for source in (saved, draft)
    )
    has_seen_reading = draft is None or draft.follows == evidence.follows
    eyes = {}
    for eye in evidence.eyes:
        read, drafted = from_reading.get(eye.key), from_draft.get(eye.key)
        choice: Choice = read.source if read and read.is_kept else Choice(verdict=Verdict.confirming(eye.outcome))
        if drafted and drafted.is_kept:
            # Accepting the model's outcome must not overwrite a colleague's finding that the reader has not seen.
            is_less_severe = drafted.source.verdict.severity < choice.verdict.severity
            if has_seen_reading or drafted.source.overrides or not is_less_severe:
                choice = drafted.source
        eyes[eye.key] = EyeField(choice=choice, from_reading=read, from_draft=drafted)
    note_source = draft or saved
    return FormValues(
        eyes=eyes,
        note=note_source.note if note_source else "",
        orphaned_verdicts=orphaned_in_reading | orphaned_in_draft,
    )


def _carry_over(evidence: Evidence, source: Draft | None) -> tuple[dict[str, Carryover], dict[str, EyeVerdict]]:
    """Return the carryovers, and the verdicts that map to no eye."""
    if source is None:
        return {}, {}
    is_unchanged = source.version == evidence.version
    carryovers = carry_over_verdicts(evidence.eyes, source.verdicts, is_study_unchanged=is_unchanged)
    mapped_keys = {carryover.source_key for carryover in carryovers.values()}
    return carryovers, {key: verdict for key, verdict in source.verdicts.items() if key not in mapped_keys}
