import pytest

from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading


@pytest.fixture
def read(tmp_path):
    """Writes text or bytes to a file and reads it, with any options."""

    def write_and_read(content, guide=None, **chosen):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_files([path], guide or Guide(chosen=Reading(**chosen)))

    return write_and_read
