import os

import pytest

pytest.register_assert_rewrite("tests.support")

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@pytest.fixture(scope="session")
def t5_folder(tmp_path_factory):
    from tests.support.models import tiny_t5

    return tiny_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    from tests.support.models import tiny_bert

    return tiny_bert(tmp_path_factory.mktemp("bert"))
