import pytest

from gpu_check.models import TOY, write_checkpoint


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    write_checkpoint(TOY, folder)
    return folder
