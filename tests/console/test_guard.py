"""The console answers only its own user, and leaves nothing behind."""

import http.client
import signal
import socket
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import pytest
from browsing import console_process
from servers import wait_until

from warifu.console.uploads import MAX_REQUEST_BYTES, Uploads, file_name
from warifu.schemas.errors import InputError

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def ask(address, path="", method="GET", body=None, **headers):
    """Return the response to one request. A path that begins with a slash takes the token's place."""
    parts = urlsplit(address)
    with closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path if path.startswith("/") else parts.path + path, body, FORM | headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def invite(address, name, back=None, **headers):
    body = urlencode({"name": name, "role": "owner", "back": back or urlsplit(address).path + "as/admin/users"})
    return ask(address, "send/invite?user=admin", "POST", body, **headers)


@pytest.fixture(scope="module")
def address(practice):
    wait_until(lambda: ask(practice).status == 302, 120)
    return practice


@pytest.mark.parametrize("path", ["/", "/as/admin/users", "/static/console.js", f"/{'A' * 32}/as/admin/", "/%C3%A9/"])
def test_request_without_the_token_is_refused(address, path):
    assert ask(address, path).status == 403
    assert ask(address, path, "POST").status == 403


@pytest.mark.parametrize("host", ["example.org:{}", "127.0.0.1.example.org:{}", "127.0.0.1:1", "localhost"])
def test_request_under_another_host_name_is_refused(address, host):
    port = urlsplit(address).port
    assert ask(address, "as/admin/users", Host=host.format(port)).status == 403
    assert ask(address, "as/admin/users", Host=f"localhost:{port}").status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_request_from_another_origin_is_refused(address, headers):
    assert invite(address, "mallory", **headers).status == 403
    assert ask(address, "as/admin/users", Sec_Fetch_Dest="iframe", **headers).status == 403
    assert "mallory" not in ask(address, "as/admin/users").text


def test_request_from_its_own_page_acts_and_leads_nowhere_else(address):
    assert invite(address, "east", back="//example.org" + urlsplit(address).path).status == 400
    assert invite(address, "east", Origin=f"http://{urlsplit(address).netloc}").status == 303
    wait_until(lambda: ">east<" in ask(address, "as/admin/users").text)


@pytest.mark.parametrize("path", ["as/admin/", "nowhere", "as/nobody/", "/"])
def test_every_answer_has_a_strict_policy_and_no_cookie(address, path):
    response = ask(address, path)
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in response.headers["Content-Security-Policy"]
    assert (response.headers["Cache-Control"], response.headers["Set-Cookie"]) == ("no-store", None)


def test_upload_beyond_the_limit_is_refused_before_it_has_come(address):
    assert ask(address, "send/review?user=north", "POST", Content_Length=str(MAX_REQUEST_BYTES + 1)).status == 413


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_it_listens_on_loopback_under_a_new_token_and_leaves_no_file(address, tmp_path, ending):
    with console_process(ending=ending, TMPDIR=str(tmp_path)) as other:
        assert urlsplit(other).path != urlsplit(address).path
        wait_until(lambda: ask(other).status == 302, 120)
        # One that listened on all addresses would hold this one too.
        socket.create_server(("127.0.0.2", urlsplit(other).port)).close()
    assert list(tmp_path.iterdir()) == []


def test_port_in_use_and_a_servers_folder_are_named(address, warifu):
    assert "Choose another" in warifu("--profile", "new", "console", "--port", urlsplit(address).port, status=2).stderr
    warifu("init", "cluster")
    assert "belongs to a server" in warifu("--profile", "cluster/worker-1", "console", status=2).stderr


@pytest.mark.parametrize(
    ("sent", "kept"),
    [("../../a.csv", "a.csv"), (r"C:\Users\a b.csv.gz", "a b.csv.gz"), ("..", "table"), ("a\0\n.xlsx", "a.xlsx")],
)
def test_uploads_name_stays_inside_its_folder(sent, kept):
    assert file_name(sent) == kept


def test_upload_is_a_file_only_while_it_is_read():
    uploads = Uploads()
    upload_id = uploads.add("é" * 300 + ".csv", b"rows")
    with uploads.as_file(upload_id, "file") as path:
        assert (path.read_bytes(), path.suffix, path.parent.stat().st_mode & 0o077) == (b"rows", ".csv", 0)
    assert not path.parent.exists()
    uploads.drop([upload_id])
    with pytest.raises(InputError, match="Choose it again"), uploads.as_file(upload_id, "file"):
        pass
