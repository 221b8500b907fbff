import pytest

from tests.participant.builders import TinyStudy


@pytest.fixture
def study(tmp_path):
    return TinyStudy(tmp_path)
