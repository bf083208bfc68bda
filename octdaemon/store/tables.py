"""The schema. A change here needs a migration in migrations/versions and a new SCHEMA_REVISION."""

from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

SCHEMA_REVISION = "0005"


class InstanceState(StrEnum):
    CURRENT = "current"
    COMPARING = "comparing"  # its UID was already here; a worker has yet to compare the pixels
    SUPERSEDED = "superseded"
    HELD = "held"
    OWN = "own"  # our own output, routed back


class SenderText(TypeDecorator[str]):
    """Text that a sender chose. PostgreSQL refuses NUL, and no scan may be lost over that."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


# SQLite numbers rows by itself only in a column called INTEGER.
Id = BigInteger().with_variant(Integer, "sqlite")
Time = Double  # seconds since 1970

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# The patient is part of a study's key, so that two patients' scans can never meet in one row.
studies = Table(
    "studies",
    metadata,
    Column("id", Id, primary_key=True),
    Column("uid", SenderText, nullable=False),
    Column("patient_id", SenderText, nullable=False),
    Column("day", Text, nullable=False, index=True),  # YYYYMMDD or empty; with the next, as its latest object has it
    Column("accession_number", SenderText, nullable=False, index=True),
    Column("changed_at", Time, nullable=False, index=True),
    Column("missing_eyes", Text),  # "", "R", "L" or "RL"; NULL if it does not require both eyes
    Column("due_at", Time, index=True),  # the end of the wait for `missing_eyes`
    UniqueConstraint("uid", "patient_id"),
)

series = Table(
    "series",
    metadata,
    Column("id", Id, primary_key=True),
    Column("study_id", Id, ForeignKey("studies.id"), nullable=False, index=True),
    Column("uid", SenderText, nullable=False),
    Column("branch", Integer, nullable=False),  # above 0 for released objects whose UID was already taken
    Column("claims_patient", Boolean, nullable=False, default=False),
    Column("origin", Text, nullable=False),  # of its latest object, or of a rescreen since
    Column("changed_at", Time, nullable=False),
    UniqueConstraint("uid", "study_id", "branch"),
)

instances = Table(
    "instances",
    metadata,
    Column("id", Id, primary_key=True),
    Column("uid", SenderText, nullable=False, index=True),
    Column("series_uid", SenderText, nullable=False),
    Column("study_uid", SenderText, nullable=False),
    Column("patient_id", SenderText, nullable=False),
    Column("series_id", Id, ForeignKey("series.id"), index=True),  # set only while it belongs to the series
    Column("state", Text, nullable=False),
    Column("held_for", Text),
    Column("file", Text, nullable=False, unique=True),
    Column("size", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("header", Text, nullable=False),
    Column("sender", SenderText, nullable=False),
    Column("received_at", Time, nullable=False),
    Column("origin", Text, nullable=False),
    Column("scored", Text),
    Column("is_elsewhere", Boolean, nullable=False),  # an archive is known to have it
    Column("deleted_at", Time),  # of the file; the row stays, so that it is not screened twice
    Column("pixel_digest", Text),  # taken before the file is deleted
    Column("receipt", Text, nullable=False),
    Column("session_id", Text),
    Index(None, "deleted_at", "id"),
    Index(None, "state", "study_uid"),
    Index(None, "state", "series_uid"),
    sqlite_autoincrement=True,
)

# Images that a sender began and we do not have: still arriving, cut short or refused.
unreceived = Table(
    "unreceived",
    metadata,
    Column("uid", SenderText, primary_key=True),
    Column("series_uid", SenderText, index=True),
    Column("study_uid", SenderText, index=True),
    Column("cause", Text, nullable=False),
    Column("noted_at", Time, nullable=False, index=True),
)

# A finished job is deleted, so this table is only as large as the work outstanding.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("series_id", Id, ForeignKey("series.id")),
    Column("instance_id", Id, ForeignKey("instances.id"), unique=True),
    Column("priority", Integer, nullable=False),
    Column("frames", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("queued_at", Time),
    Column("attempts", Integer, nullable=False),
    Column("worker", Text),
    Column("lease", Text),
    Column("error", Text),
    Column("is_leading", Boolean, nullable=False, default=True),  # few jobs of its series were ahead of it
    Index(None, "state", "kind", "priority", "due_at", "id"),
    Index(None, "series_id", "kind", "state"),
)

reports = Table(
    "reports",
    metadata,
    Column("id", Id, primary_key=True),
    Column("series_id", Id, ForeignKey("series.id"), nullable=False),
    Column("is_current", Boolean, nullable=False),
    Column("uid", Text, nullable=False, unique=True),
    Column("series_uid", Text, nullable=False),  # of the report's own series
    Column("basis", Text, nullable=False),  # a digest of what it was made from
    Column("origin", Text, nullable=False),
    Column("created_at", Time, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index(None, "series_id", "is_current"),
)

results = Table(
    "results",
    metadata,
    Column("id", Id, primary_key=True),
    Column("report_id", Id, ForeignKey("reports.id"), nullable=False, index=True),
    Column("laterality", Text),
    Column("outcome", Text, nullable=False),
    Column("probability", Double),
    Column("eye", Text, nullable=False),  # the whole EyeResult
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Time, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
)

# Running totals, so that `status` need not count the whole history.
totals = Table(
    "totals",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# One row: what `status` and the other commands must know of the settings that the daemon last ran with.
serving = Table("serving", metadata, Column("facts", Text, nullable=False))

# A key stands for a file's path, size and time. A folder that cannot be read has a row under its own name.
watched_files = Table(
    "watched_files",
    metadata,
    Column("key", Text, primary_key=True),
    Column("folder", Text, nullable=False),
    Column("inode", Text),
    Column("refusal", Text, index=True),
)

# The processes that share a PostgreSQL database. One that stops changing its `beat` is taken for dead.
members = Table(
    "members",
    metadata,
    Column("name", Text, primary_key=True),
    Column("host", Text, nullable=False),  # a key, as two machines may have one name
    Column("machine", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("lease_seconds", Double, nullable=False),
    Column("beat", Text, nullable=False),
    Column("heard_at", Time, nullable=False),  # only for people to read
)

# Work that one member does at a time, or several that have the same `terms`.
duties = Table(
    "duties",
    metadata,
    Column("name", Text, primary_key=True),
    Column("member", Text, ForeignKey("members.name", ondelete="CASCADE"), primary_key=True),
    Column("terms", Text),
)

# Files that were removed as a dead host's. Should it wake, it may not record them.
swept = Table("swept", metadata, Column("file", Text, primary_key=True))

# Single values, such as the spool's label.
marks = Table("marks", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False))
