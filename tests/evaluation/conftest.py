import pytest

from tests.support.task_sets import make_encoder


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"))
