"""A stand-in for the Hugging Face hub on loopback, serving repositories from a folder."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_COMMIT = "1" * 40


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if refusal := self.server.refuse(self.command, path):
            return self.send(refusal[0], headers=refusal[1])
        found = re.fullmatch(r"(/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?", path)
        repository = found and self.server.root / found[2]
        if not (repository and repository.is_dir()):
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        action, target = found[3], repository / (found[4] or "")
        if not target.exists():
            return self.send(404, headers={"X-Error-Code": "EntryNotFound"})
        if action == "resolve":
            if self.command == "GET":
                self.server.downloads.append(target.name)
            content = target.read_bytes()
            return self.send(200, content, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'})
        if action == "tree":
            deep = "recursive=true" in self.path.lower()
            reply = [_entry(repository, p) for p in (target.rglob if deep else target.glob)("*")]
        elif action == "paths-info":
            paths = [repository / name for name in parse_qs(body)["paths"]]
            reply = [_entry(repository, p) for p in paths if p.exists()]
        else:
            files = [_entry(repository, p)["path"] for p in repository.rglob("*") if p.is_file()]
            reply = {"id": found[2], "sha": _COMMIT, "siblings": [{"rfilename": f} for f in files]}
        return self.send(200, json.dumps(reply).encode())

    do_GET = do_HEAD = do_POST = answer  # noqa: N815 - http.server's names

    def send(self, status, content=b"", headers=()):
        self.send_response(status)
        fixed = {"X-Repo-Commit": _COMMIT, "Content-Length": str(len(content))}
        for name, value in {**fixed, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


def _entry(repository, path):
    kind, name = "file" if path.is_file() else "directory", path.relative_to(repository).as_posix()
    return {"type": kind, "path": name, "size": path.stat().st_size, "oid": _COMMIT}


@contextmanager
def serve_hub(root, refuse=lambda method, path: None):
    """`refuse` may answer a request instead, with a status and headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.root, server.downloads, server.refuse = Path(root), [], refuse
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def write_card(repository, configs):
    """`configs` maps a name to its splits. Each split's files are `<name>/<split>-*`."""
    described = [
        {"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in splits]}
        for name, splits in configs.items()
    ]
    Path(repository, "README.md").write_text(f"---\nconfigs: {json.dumps(described)}\n---\n")


def run_against(url, *arguments):
    return python_against(url, "-m", "spinbench", *arguments)


def python_against(url, *arguments, **variables):
    """Python in a new process, as the hub's client reads its address when it is imported."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": url,
        "HF_HOME": str(Path("hf-home").resolve()),
        # Otherwise `datasets` reports each load to a counter on another host.
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **variables,
    }
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment)
