"""A Hugging Face Hub on loopback that serves folders as models and data sets, and takes uploads of models."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

COMMIT = "c0ffee" + "0" * 34
_FILE = re.compile(r"/(?P<repo>(datasets/)?[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)")
_API = re.compile(
    r"/api/(models/)?(?P<repo>(datasets/)?[^/]+/[^/]+)(/(?P<verb>[^/]+)/(?P<revision>[^/]+)/?(?P<path>.*))?"
)


def make_wikipedia(root, documents, shards=1):
    """`wikimedia/wikipedia` as it is laid out on the Hub, with these documents for each language."""
    folder, card = root / "datasets/wikimedia/wikipedia", "---\nconfigs:\n"
    for language, texts in documents.items():
        name = f"20231101.{language}"
        (folder / name).mkdir(parents=True)
        ids = list(map(str, range(len(texts))))
        table = pa.table({"id": ids, "url": ids, "title": ids, "text": texts})
        for shard in range(shards):
            pq.write_table(table[shard::shards], folder / name / f"train-{shard:05}-of-{shards:05}.parquet")
        card += f"- config_name: '{name}'\n  data_files:\n  - split: train\n    path: {name}/train-*\n"
    (folder / "README.md").write_text(card + "---\n")


def hub_environment(port, home):
    """The server is also the proxy, so that nothing a library sends elsewhere leaves loopback."""
    address = f"http://127.0.0.1:{port}"
    proxies = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}
    return {
        "HF_ENDPOINT": address,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "STREAMDISTILL_WORK_DIR": str(home / "work"),
        **proxies,
        **{name.upper(): value for name, value in proxies.items()},
    }


@contextmanager
def serve(root):
    """Yields the port."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"root": root}))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        match = _API.fullmatch(unquote(url.path)) or _FILE.fullmatch(unquote(url.path))
        if not match or not (repo := self.root / match["repo"]).is_dir():
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        if match["revision"] not in (None, "main", COMMIT):
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        path = repo / (match["path"] or "")
        if not path.exists():
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound"})
        if match.re is _FILE:
            content, headers = path.read_bytes(), {"ETag": f'"{_describe(repo, path)["oid"]}"'}
            if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
                return self._send(206, content[int(part[1]) : int(part[2]) + 1], headers)
            return self._send(200, content, headers)
        if match["verb"] == "tree":
            found = path.rglob("*") if "recursive=true" in url.query.lower() else path.glob("*")
            answer = [_describe(repo, entry) for entry in sorted(found)]
        elif match["verb"] == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            answer = [_describe(repo, repo / name) for name in asked if (repo / name).exists()]
        else:
            files = [{"rfilename": str(file.relative_to(repo))} for file in repo.rglob("*") if file.is_file()]
            answer = {"id": match["repo"].removeprefix("datasets/"), "sha": COMMIT, "siblings": files}
        return self._send(200, json.dumps(answer).encode(), {})

    do_HEAD = do_GET

    def do_POST(self):
        match, address = _API.fullmatch(unquote(urlsplit(self.path).path)), f"http://{self.headers['Host']}"
        if match and match["verb"] == "paths-info":
            return self.do_GET()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/validate-yaml":
            answer = {"errors": [], "warnings": []}
        elif self.path == "/api/repos/create":
            name = "{organization}/{name}".format(**json.loads(body))
            (self.root / name).mkdir(parents=True)
            answer = {"url": f"{address}/{name}"}
        elif match and match["verb"] == "preupload":
            answer = {
                "files": [it | {"uploadMode": "regular", "shouldIgnore": False} for it in json.loads(body)["files"]]
            }
        elif match and match["verb"] == "commit":
            for file in (it["value"] for it in map(json.loads, body.splitlines()) if it["key"] == "file"):
                (self.root / match["repo"] / file["path"]).write_bytes(base64.b64decode(file["content"]))
            answer = {"commitUrl": f"{address}/{match['repo']}/commit/{COMMIT}", "commitOid": COMMIT}
        else:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        return self._send(200, json.dumps(answer).encode(), {})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _describe(repo, path):
    content = path.read_bytes() if path.is_file() else b""
    kind = "file" if path.is_file() else "directory"
    return {
        "type": kind,
        "path": str(path.relative_to(repo)),
        "size": len(content),
        "oid": hashlib.sha1(content).hexdigest(),
    }
