"""Keeps a form whose response shows a secret from being executed again by a reload."""

from typing import Annotated

from fastapi import Form

from octdaemon.store.database import Transaction
from octdaemon.store.reading import passes
from octdaemon.store.reading.users import User

SubmissionId = Annotated[str, Form(max_length=200)]


class DuplicateSubmissionError(Exception):
    def __init__(self, page_path: str) -> None:
        super().__init__(page_path)
        self.page_path = page_path


def require_first_submission(tx: Transaction, user: User, submission_id: str, page_path: str) -> None:
    """Call it in the transaction of the change, so that a rollback leaves `submission_id` unused."""
    if submission_id and not passes.consume_submission_id(tx, user, submission_id):
        raise DuplicateSubmissionError(page_path)
