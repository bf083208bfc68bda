"""The columns that hold the evidence for a normal outcome."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    # Existing rows count as complete and require no second eye, so no report, message or reading changes.
    op.add_column("instances", sa.Column("receipt", sa.Text(), nullable=False, server_default="listed"))
    op.add_column("instances", sa.Column("session_id", sa.Text()))
    op.add_column("studies", sa.Column("missing_eyes", sa.Text()))
    op.add_column("studies", sa.Column("due_at", sa.Double()))
    op.create_index(op.f("ix_studies_due_at"), "studies", ["due_at"])
    op.add_column("jobs", sa.Column("is_leading", sa.Boolean(), nullable=False, server_default=sa.true()))
    # `entries.flag` now includes a reader's more severe verdict, so these entries are projected again.
    op.execute(
        "INSERT INTO study_changes (study_uid) SELECT uid FROM studies JOIN entries ON study_id = id "
        "WHERE status IN ('overridden', 'changed')"
    )
