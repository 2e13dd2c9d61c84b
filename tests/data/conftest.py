import pytest

from streamdistill import Progress
from streamdistill.data.readers import Reading
from streamdistill.data.tokenizing import tokenize_corpus
from streamdistill.teachers.loading import inspect, locate


@pytest.fixture(scope="session")
def vocabulary(world):
    return inspect(locate(str(world.teacher("aa")))).vocabulary


@pytest.fixture
def tokenize(vocabulary, tmp_path_factory):
    work = tmp_path_factory.mktemp("stores")

    def call(*sources, text_field="text", encoding="utf-8", vocabulary=vocabulary):
        return tokenize_corpus(
            "aa", tuple(map(str, sources)), Reading(text_field, encoding), vocabulary, work, Progress()
        )

    return call
