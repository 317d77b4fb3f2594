import http.client
import json
import re
import shlex
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from conftest import token
from make_vectors import KEYS

README = (Path(__file__).parents[1] / "README.md").read_text()


def command(start):
    return shlex.split(re.search(rf"^{start}.*", README, re.MULTILINE)[0], comments=True)


@pytest.fixture
def port(tmp_path):
    """Of the README's example, started by the README's commands, but on loopback and without TLS."""
    pytest.importorskip("mcp")
    (tmp_path / "server.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    (tmp_path / "org-a.jwks.json").write_text(json.dumps(KEYS))
    subprocess.run([sys.executable, *command("python -m epochgate_fence keygen")[1:]], cwd=tmp_path, check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shared, port = listener.fileno(), listener.getsockname()[1]
        arguments = [sys.executable, "-m", *command("uvicorn")[:2], "--fd", str(shared)]
        server = subprocess.Popen(arguments, cwd=tmp_path, pass_fds=[shared])
    yield port
    server.kill()
    server.wait()


def test_the_example_works_as_printed_under_a_real_host_name(port):
    headers = {"host": "agents.org-b.example", "federation-caller": token(), "content-type": "application/json"}
    headers["accept"] = "application/json, text/event-stream"

    def send(verb, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(verb, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()

    def call(tool):
        headers["federation-capability"] = tool
        params = {"name": tool, "arguments": {"text": "It works. It is long."}}
        return send("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

    _, shown, _ = send("GET", "/.well-known/federation/directory")
    headers |= {name: shown[name] for name in ("federation-epoch", "federation-policy-digest")}
    status, _, body = call("summarize")
    assert status == 200 and '"text":"It works"' in body
    assert call("other")[0] == 403
