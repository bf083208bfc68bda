"""The part of the schema that serves readers."""

from sqlalchemy import JSON, Boolean, Column, ForeignKey, Index, Integer, Table, Text

from octdaemon.store.tables import Id, SenderText, Time, metadata

# Triggers add a row for each write that may alter a study's entry, in the writer's own transaction. Rows are only
# added and removed, so writers never wait for each other here.
study_changes = Table(
    "study_changes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("study_uid", SenderText, nullable=False, index=True),
    sqlite_autoincrement=True,
)

# One for each study, written only by `refresh`. It is current unless the study has a row in `study_changes`.
entries = Table(
    "entries",
    metadata,
    Column("study_id", Id, ForeignKey("studies.id"), primary_key=True, autoincrement=False),
    Column("is_past", Boolean, nullable=False),
    Column("stage", Integer, nullable=False),
    Column("urgency", Integer, nullable=False),
    Column("day", Text, nullable=False),  # YYYYMMDD; of its arrival, if it has no date
    Column("flag", Text),  # the more severe of the model's and the reader's
    Column("status", Text, nullable=False),
    Column("is_sampled", Boolean, nullable=False),
    Column("read_at", Time),
    Column("shown", Text, nullable=False),  # the rest of its line in the list
    Column("tally", JSON, nullable=False),  # what it has added to `tallies`
    # Each holds the columns that its view is filtered by, so that passing over a study reads no row.
    Index("ix_entries_in_turn", "is_past", "stage", "urgency", "study_id", "day", "flag", "status"),
    Index("ix_entries_by_day", "day", "study_id", "flag", "status"),
)

# The words that a study is found by. They are compared by their bytes, so that a prefix is a range.
search_terms = Table(
    "search_terms",
    metadata,
    Column("study_id", Id, ForeignKey("studies.id"), primary_key=True),
    Column("term", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Index(None, "term", "study_id"),
    sqlite_with_rowid=False,
)

# Counts of eyes.
tallies = Table(
    "tallies",
    metadata,
    Column("day", Text, primary_key=True),
    Column("device", SenderText, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Integer, nullable=False),
)

# Never changed or deleted: a correction or an undo is a further row.
readings = Table(
    "readings",
    metadata,
    Column("id", Id, primary_key=True),
    Column("study_id", Id, ForeignKey("studies.id"), nullable=False, index=True),
    Column("reader", Text, nullable=False),
    Column("at", Time, nullable=False),
    Column("version", Text, nullable=False),
    Column("decisions", Text, nullable=False),
    Column("note", SenderText, nullable=False),
)

users = Table(
    "users",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text),
    Column("is_disabled", Boolean, nullable=False),
)

# Logins, API tokens, one-time links and the IDs of submitted forms.
passes = Table(
    "passes",
    metadata,
    Column("id", Id, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("user_id", Id, ForeignKey("users.id"), nullable=False, index=True),
    Column("label", SenderText, nullable=False),  # a token's name, or what a login last searched for
    Column("used_at", Time, nullable=False),
    Column("expires_at", Time, nullable=False),
    sqlite_autoincrement=True,
)

# Recent tries at a password that have not succeeded. A name is a digest, as people type passwords into that field.
login_attempts = Table(
    "login_attempts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("at", Time, nullable=False),
)

access_log = Table(
    "access_log",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Time, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("study_id", Id, ForeignKey("studies.id")),
    Column("detail", SenderText, nullable=False),
    Index(None, "study_id", "id"),
    Index(None, "actor", "id"),
)
