"""Another try for all that has failed, from the command line and the worklist alike."""

from dataclasses import dataclass

from octdaemon.store import announcements, jobs
from octdaemon.store.database import Transaction
from octdaemon.store.fetching import fetches


@dataclass(frozen=True, kw_only=True)
class Retried:
    jobs: int
    fetches: int
    messages: int  # HL7 and FHIR, which are written anew

    def describe(self) -> str:
        return f"retried {self.jobs} jobs, {self.fetches} fetches and {self.messages} messages"


def retry_all(tx: Transaction) -> Retried:
    return Retried(
        jobs=jobs.retry_failed(tx), fetches=fetches.retry_failed(tx), messages=announcements.retry_refused(tx)
    )
