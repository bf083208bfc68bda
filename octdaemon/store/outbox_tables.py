"""The tables of what is owed to destinations."""

from sqlalchemy import Boolean, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from octdaemon.store.tables import Id, SenderText, Time, metadata

outbox = Table(
    "outbox",
    metadata,
    Column("id", Id, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("uid", SenderText, nullable=False),
    Column("report_id", Id, ForeignKey("reports.id")),  # the report itself, or the one that this goes with
    Column("instance_id", Id, ForeignKey("instances.id", ondelete="CASCADE"), index=True),  # an original
    Column("content", LargeBinary),  # of any other kind, until it is delivered; a key image has none until it is drawn
    Column("destination", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("due_at", Time, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("error", Text),
    Column("commitment_uid", Text, index=True),  # set while it is sent and the peer has yet to commit to it
    Column("delivered_at", Time),
    Column("study_id", Id, ForeignKey("studies.id"), index=True),  # of an HL7 message or a FHIR report, as the next two
    Column("flag", Text),
    Column("basis", Text),  # a digest of what it says; for a report or key object, outbox.SEND_STARTED or null
    UniqueConstraint("report_id", "destination", "kind", "uid"),
    Index("ix_outbox_due", "delivered_at", "destination", "kind", "priority", "due_at", "id"),
    sqlite_autoincrement=True,  # or a message could get the ID of the one it replaces, and with it that one's receipt
)

# Reports that were made in shadow, and so were owed to nobody.
withheld = Table("withheld", metadata, Column("report_id", Id, ForeignKey("reports.id"), primary_key=True))

# Studies whose flag HL7 and FHIR listeners may have to be told.
announcements = Table(
    "announcements",
    metadata,
    Column("study_id", Id, ForeignKey("studies.id"), primary_key=True),
    Column("marked_at", Time, nullable=False),  # when its flag last may have changed
    Column("due_at", Time, index=True),  # null once that has been looked into
    Column("is_announced", Boolean, nullable=False),
    Column("troubles", Text, index=True),  # what has failed, is held or did not arrive, as last seen
)

# The last message on a study that a listener may have taken in, acknowledged or not.
told = Table(
    "told",
    metadata,
    Column("study_id", Id, ForeignKey("studies.id"), primary_key=True),
    Column("destination", Text, primary_key=True),
    Column("basis", Text, nullable=False),  # empty if it was withdrawn with no acknowledgement
)

# The Modality Worklist's answer for each study that it was asked about.
orders = Table(
    "orders",
    metadata,
    Column("study_id", Id, ForeignKey("studies.id"), primary_key=True),
    Column("asked_with", SenderText, nullable=False),  # the study's own accession number at the time
    Column("is_matched", Boolean, nullable=False),
    Column("accession_number", SenderText, index=True),
    Column("placer_number", SenderText),
    Column("filler_number", SenderText),
    Column("procedure_id", SenderText),
    Column("description", SenderText),
    Column("priority", Text),
)
