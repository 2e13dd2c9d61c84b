import pytest

from streamdistill import Progress, Settings
from streamdistill.data.text import CorpusText
from streamdistill.teachers.loading import inspect, locate


@pytest.fixture(scope="session")
def vocabulary(world):
    return inspect(locate(str(world.teacher("aa")))).vocabulary


@pytest.fixture
def tokenize(vocabulary, tmp_path_factory):
    work = tmp_path_factory.mktemp("stores")

    def call(*sources, vocabulary=vocabulary, **values):
        settings = Settings(teachers="aa=unused", corpus={"aa": sources}, work_dir=work, **values)
        return CorpusText("aa", settings, Progress()).tokens(vocabulary)

    return call
