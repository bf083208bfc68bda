"""The part of the schema that follows what is fetched from a PACS."""

from sqlalchemy import Boolean, Column, Date, Double, ForeignKey, Index, Integer, Table, Text

from octdaemon.store.tables import Id, SenderText, Time, metadata

# Rescreens too.
backfills = Table(
    "backfills",
    metadata,
    Column("id", Id, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("source", Text),
    Column("chosen_by", Text, nullable=False),
    Column("first_day", Date),
    Column("last_day", Date),
    Column("ignores_window", Boolean, nullable=False),
    # Its position: days back from the last, or entries of its list.
    *(Column(name, Integer, nullable=False) for name in ("listed", "to_list")),
    *(Column(name, Integer, nullable=False, default=0) for name in ("found", "fetched", "skipped", "failed")),
    Column("waiting_for", Text),
    Column("worked_seconds", Double, nullable=False, default=0),
    Column("stepped_at", Time),
)

# The accession numbers or study UIDs that a backfill was given.
backfill_entries = Table(
    "backfill_entries",
    metadata,
    Column("backfill_id", Id, ForeignKey("backfills.id"), primary_key=True),
    Column("value", SenderText, primary_key=True),
)

# Studies to look at in a PACS. A finished one is deleted.
fetches = Table(
    "fetches",
    metadata,
    Column("id", Id, primary_key=True),
    Column("backfill_id", Id, ForeignKey("backfills.id")),  # none when polling found it
    Column("origin", Text, nullable=False),
    Column("source", Text),  # none for a rescreen of a study that no PACS is known to have
    Column("study_uid", SenderText, nullable=False, index=True),
    Column("day", Date),
    Column("failed", Boolean, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("error", Text),
    Column("has_retrieved", Boolean, nullable=False, default=False),
    Column("last_seen", Text),  # a digest of what it lacked at the last look
    Index(None, "failed", "backfill_id", "due_at", "id"),
    sqlite_autoincrement=True,
)

# Series that a fetch has begun on. None is reported as whole while it is here.
awaited = Table(
    "awaited",
    metadata,
    Column("id", Id, primary_key=True),
    Column("fetch_id", Id, ForeignKey("fetches.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("study_uid", SenderText, nullable=False, index=True),
    Column("series_uid", SenderText),  # none for all of the study
    Column("lacks_images", Boolean, nullable=False),  # and not only files that were deleted
)

# Our reports that were found in a PACS, and that this database did not make.
found_reports = Table(
    "found_reports",
    metadata,
    Column("study_uid", SenderText, primary_key=True),
    Column("uid", SenderText, primary_key=True),
    Column("report", Text, nullable=False),
)

# Each study as a PACS last showed it, so that polling looks again only when it has changed.
sightings = Table(
    "sightings",
    metadata,
    Column("study_uid", SenderText, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("day", Date),
    Column("objects", Integer),
    Column("first_at", Time, nullable=False),
    Column("checked_at", Time, nullable=False),
    Index(None, "source", "day"),
)

polls = Table(
    "polls",
    metadata,
    Column("source", Text, primary_key=True),
    Column("watched_from", Date, nullable=False),
    Column("old_day", Date),  # the last that was looked at again
    Column("polled_at", Time),
    Column("error", Text),
)

# Ranges that a PACS may not have listed in full, entries of a list that were not found, and studies that were
# passed over for their modality.
gaps = Table(
    "gaps",
    metadata,
    Column("id", Id, primary_key=True),
    Column("backfill_id", Id, ForeignKey("backfills.id"), index=True),
    Column("source", Text),
    Column("day", Date),
    Column("not_found", Boolean, nullable=False),
    Column("what", SenderText, nullable=False),
)

nights = Table(
    "nights",
    metadata,
    Column("id", Id, primary_key=True),
    Column("opened_at", Time, nullable=False),
    Column("closes_at", Time, nullable=False),
    Column("is_over", Boolean, nullable=False),
    Column("counts", Text, nullable=False),  # the running totals at its opening; once it is over, its summary
)
