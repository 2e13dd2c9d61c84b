import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The path of a language's real text, as a `--corpus` value."""
    if not (folder := os.environ.get("STREAMDISTILL_TEST_CORPORA")):
        pytest.skip("set STREAMDISTILL_TEST_CORPORA to a folder with en.jsonl.gz, de.jsonl.gz and it.jsonl.gz")
    return lambda language: f"{language}={Path(folder).resolve() / language}.jsonl.gz"
