import pytest

from octdaemon.screening.batch import group_files, screen_groups
from octdaemon.screening.pipeline import Screener


@pytest.fixture(scope="session")
def screener(cache_dir):
    with Screener.open(bundle="starter", runtime="openvino", cache_dir=cache_dir) as opened:
        yield opened


@pytest.fixture(scope="session")
def screen(screener):
    """From paths to the results of all their eyes."""
    return lambda *paths: [eye for _, eyes in screen_groups(screener, group_files(screener, paths)) for eye in eyes]
