import os
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

READER_PASSWORD = "bär"


@pytest.fixture
def server_options(tmp_path: Path) -> list[str]:
    (tmp_path / "reader").write_text(READER_PASSWORD, encoding="utf-8")
    return ["--reader-password-file", str(tmp_path / "reader")]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_bearer_token_need_not_be_ascii(encoding: str) -> None:
    for password, status in [(READER_PASSWORD, 200), ("bör", 401)]:
        connection = HTTPConnection(urlsplit(os.environ["MARGINALIA_URL"]).netloc)
        connection.request("GET", "/views/heads", headers={"Authorization": f"Bearer {password}".encode(encoding)})
        assert connection.getresponse().status == status
        connection.close()
