import pytest

from tests.images.builders import ImageStudy
from tests.participant.builders import TinyStudy


@pytest.fixture
def study(tmp_path):
    return TinyStudy(tmp_path)


@pytest.fixture
def images(tmp_path):
    return ImageStudy(tmp_path)


@pytest.fixture
def few_images(tmp_path):
    return ImageStudy(tmp_path, people=2)
