import pytest

import kernelgen as kg


@pytest.fixture
def read(tmp_path):
    """Save a text or bytes under a name, and read its particles."""

    def save_and_read(name, content, frame=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kg.read_particles(tmp_path / name, frame)

    return save_and_read
