"""The life of a folder's own server, and connections to others."""

import gc
import os
import re
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

import marginalia
from marginalia.server import binary

ENDLESS = "SELECT count(*) FROM generate_series(1, 9000000000000000) AS t (n) WHERE n % 7 = 3"


def is_serving(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").status == 200
    except OSError:
        return False


def process_of(folder):
    return Path(f"/proc/{marginalia.server._servers[folder].process.pid}")


def test_data_outlasts_its_server(tmp_path):
    with marginalia.connect(tmp_path / "new" / "-a b") as db:
        db.sql("CREATE TABLE t AS SELECT 7 AS n")
    assert not is_serving(db.url)
    with pytest.raises(marginalia.Error, match="closed"):
        db.sql("SELECT 1")
    with marginalia.connect(str(tmp_path / "new" / "-a b")) as db:
        assert list(db.sql("SELECT n FROM t")) == [(7,)]


def test_the_server_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("MARGINALIA_PASSWORD", "inherited")
    monkeypatch.setenv("MARGINALIA_READER_PASSWORD", "inherited too")
    with marginalia.connect(tmp_path / "data") as db:
        process = process_of(tmp_path / "data")
        assert (tmp_path / "data").stat().st_mode & 0o077 == 0
        assert db.password not in (process / "cmdline").read_text() + db.url + repr(db)
        for user, password in [("marginalia", ""), ("marginalia", "inherited"), ("reader", "inherited too")]:
            with pytest.raises(marginalia.Error) as refusal:
                marginalia.connect(db.url, user=user, password=password)
            assert refusal.value.sqlstate == "28P01"

        own = {str(link.readlink()) for link in (process / "fd").iterdir() if link.exists()}
        sockets = [line.split() for line in (process / "net/tcp").read_text().splitlines()]
        listening = [fields[1].split(":") for fields in sockets if fields[3] == "0A" and f"socket:[{fields[9]}]" in own]
        assert [host for host, _ in listening] == ["0100007F"] * 2
        [postgres] = [int(port, 16) for _, port in listening if not db.url.endswith(f":{int(port, 16)}")]
        with socket.create_connection(("127.0.0.1", postgres)) as client:
            client.sendall(b"\0\0\0\x10\0\3\0\0user\0a\0\0")
            assert b"SCRAM-SHA-256" in client.recv(100)


def test_connections_to_one_folder_share_a_server(tmp_path):
    first, second = marginalia.connect(tmp_path), marginalia.connect(tmp_path / ".." / tmp_path.name)
    with pytest.raises(marginalia.Error, match="other options"):
        marginalia.connect(tmp_path, memory_mib=999)
    first.close()
    first.close()
    assert list(second.sql("SELECT 1")) == [(1,)]
    del second
    gc.collect()
    assert not is_serving(first.url)


def test_a_server_that_cannot_start_says_why(db, script, tmp_path):
    assert re.search("did not start: .*another server is using", script("").communicate()[1])
    with pytest.raises(marginalia.Error, match="--no-such-option"):
        marginalia.connect(tmp_path / "other", no_such_option=1)


def test_a_server_that_died_is_reported_and_replaced(db, tmp_path):
    process = marginalia.server._servers[tmp_path / "data"].process
    process.kill()
    process.wait()
    with pytest.raises(marginalia.Error, match="cannot connect"):
        db.sql("SELECT 1")
    with marginalia.connect(tmp_path / "data") as again:
        assert list(again.sql("SELECT 1")) == [(1,)]


def test_the_server_ends_with_a_killed_parent_whose_fork_lives_on(script, eventually):
    parent = script("if os.fork(): print(db.url)\nsys.stdin.read()")
    url = parent.stdout.readline().strip()
    assert is_serving(url)
    parent.kill()
    eventually(lambda: not is_serving(url))


def test_the_server_outlives_a_fork_and_the_thread_that_started_it(script):
    parent = script("""
import concurrent.futures, time
db.close()
with concurrent.futures.ThreadPoolExecutor() as pool:
    db = pool.submit(marginalia.connect, 'data').result()
if not os.fork():
    sys.exit()
os.wait()
time.sleep(0.5)
print(list(db.sql('SELECT 1')), db.url)""")
    rows, url = parent.communicate()[0].split()
    assert rows == "[(1,)]" and not is_serving(url)


def test_ctrl_c_cancels_the_statement_and_nothing_else(script):
    parent = script(f"""
db.sql('CREATE TABLE t (n BIGINT)')
try:
    db.sql('INSERT INTO t VALUES (1); INSERT INTO t {ENDLESS}')
except KeyboardInterrupt:
    print(list(db.sql('INSERT INTO t VALUES (2); SELECT n FROM t')))""")
    drawn = ""
    while "running 00:01" not in drawn:
        drawn += parent.stderr.read(1) or pytest.fail(drawn)
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate(timeout=30)[0] == "[(2,)]\n"


def test_a_bar_shows_the_progress_of_sampling(script):
    parent = script("""
db.sql('''CREATE TABLE coin (id BIGINT PRIMARY KEY, side BOOLEAN UNCERTAIN);
          INSERT INTO coin (id) SELECT * FROM generate_series(1, 20000);
          CREATE FACTOR alike AS SELECT 0.3 FROM coin a JOIN coin b ON b.id = a.id + 1 WHERE a.side = b.side''')
db.sql('SELECT count(*) FROM coin WHERE side', worlds=1000000, time_budget=60)""")
    drawn = ""
    while not re.search(r"sampling: +\d+%\|", drawn):
        drawn += parent.stderr.read(1) or pytest.fail(drawn)


def test_a_url_reaches_a_running_server_over_tls(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", certificate, "-keyout", key]
    subprocess.run([*openssl, *subject], check=True, capture_output=True)
    monkeypatch.setenv("MARGINALIA_PASSWORD", "pässword: 1")
    monkeypatch.setenv("MARGINALIA_READER_PASSWORD", "other")
    options = ["--http=127.0.0.1:0", "--pg=127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key]
    with subprocess.Popen([binary(), "serve", *options], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stdout if "https://" in line)
            with pytest.raises(marginalia.Error, match="certificate verify failed"):
                marginalia.connect(url)
            with marginalia.connect(url + "/", tls_ca=certificate) as owner:
                owner.sql("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW v AS SELECT n FROM t")
            reader = marginalia.connect(url, user="reader", password="other", tls_ca=certificate)
            assert list(reader.sql("SELECT n FROM v")) == [(1,)]
            with pytest.raises(marginalia.Error, match="42501"):
                reader.sql("SELECT n FROM t")
        finally:
            server.kill()


@pytest.mark.parametrize("url", ["postgresql://{}/db", "http://user:secret@{}"])
def test_other_urls_are_refused(db, url):
    with pytest.raises(ValueError, match="should look like") as refusal:
        marginalia.connect(url.format(db.url.removeprefix("http://")))
    assert "secret" not in str(refusal.value)
