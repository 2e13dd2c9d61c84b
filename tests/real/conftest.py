import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("STREAMDISTILL_TEST_DATA")):
        pytest.skip("set STREAMDISTILL_TEST_DATA to a folder of real text; see docs/development.md")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def corpus(real_data):
    """A language's real text, as a `--corpus` value."""
    return lambda language: f"{language}={real_data / 'corpora' / language}.jsonl.gz"
