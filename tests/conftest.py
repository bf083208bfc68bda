import logging

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_dir(tmp_path_factory, worker_id):
    """One engine cache for the whole run, child processes included, away from the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "engines"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTDAEMON_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def _no_stale_log_handler():
    """A command that runs in this process logs to a standard error that is closed when it returns."""
    yield
    for handler in list(logging.root.handlers):
        if type(handler) is logging.StreamHandler:
            logging.root.removeHandler(handler)
