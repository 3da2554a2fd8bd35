"""A stand-in for Cloud Storage's JSON API on loopback. As there, objects are replaced whole."""

import base64
import contextlib
import email
import hashlib
import http.server
import itertools
import json
import re
import threading
import urllib.parse

import google_crc32c

GENERATIONS = itertools.count(1)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def about(self, name):
        data, generation = self.server.objects[name]
        sums = {"md5Hash": hashlib.md5(data), "crc32c": google_crc32c.Checksum(data)}
        return {
            **{"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(data))},
            **{"generation": str(generation), "metageneration": "1"},
            **dict.fromkeys(["updated", "timeCreated"], "2027-01-01T00:00:00.000Z"),
            **{key: base64.b64encode(x.digest()).decode() for key, x in sums.items()},
        }

    def store(self, name, data):
        self.server.objects[name] = data, next(GENERATIONS)
        return 200, self.about(name)

    def listing(self, prefix, delimiter):
        names = sorted(name for name in list(self.server.objects) if name.startswith(prefix))
        deep = {n for n in names if delimiter and "/" in n[len(prefix) :]}
        prefixes = sorted({n[: n.index("/", len(prefix)) + 1] for n in deep})
        items = [self.about(n) for n in names if n not in deep]
        return 200, {"kind": "storage#objects", "items": items, "prefixes": prefixes}

    def download(self, name):
        data, generation = self.server.objects[name]
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")):
            return 200, data, headers
        start = int(wanted[1]) if wanted[1] else max(0, len(data) - int(wanted[2]))
        part = data[start : int(wanted[2]) + 1 if all(wanted.groups()) else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return (206, part, headers) if part else (416, b"")

    def upload(self, query, body):
        if query["uploadType"] == "media":
            return self.store(query["name"], body)
        if query["uploadType"] == "resumable":
            name = urllib.parse.quote(query.get("name") or json.loads(body)["name"])
            where = f"http://{self.headers['Host']}/upload/b/bucket/o?uploadType=media&name={name}"
            return 200, {}, {"Location": where}
        boundary = re.search(r'boundary="?([^";]+)', self.headers["Content-Type"])[1].encode()
        parts = [re.split(rb"\r?\n\r?\n", p, maxsplit=1)[-1] for p in body.split(b"--" + boundary)]
        return self.store(json.loads(parts[1])["name"], parts[2][: -1 - parts[1].endswith(b"\r\n")])

    def batch_delete(self, body):
        head = f"Content-Type: {self.headers['Content-Type']}\n\n"
        names = re.findall(
            r"DELETE \S+/o/([^\s?]+)", str(email.message_from_string(head + body.decode()))
        )
        for name in names:
            self.server.objects.pop(urllib.parse.unquote(name), None)
        answer = "--b\nContent-Type: application/http\n\nHTTP/1.1 204 No Content\n\n" * len(names)
        return 200, f"{answer}--b--".encode(), {"Content-Type": "multipart/mixed; boundary=b"}

    def route(self, body):
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path.startswith("/batch"):
            return self.batch_delete(body)
        if not (match := re.search(r"/b/bucket(/o)?/?(.*)", url.path)):
            return 404, {}
        name = query.get("name") or urllib.parse.unquote(match[2])
        generation = str(self.server.objects.get(name, (0, 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {}
        if "uploadType" in query:
            return self.upload(query, body)
        if not match[1]:
            return 200, {"kind": "storage#bucket", "name": "bucket"}
        if not name:
            return self.listing(query.get("prefix", ""), query.get("delimiter"))
        if name not in self.server.objects:
            return 404, {"error": {"code": 404, "message": "No such object"}}
        if self.command == "DELETE":
            del self.server.objects[name]
            return 204, b""
        return self.download(name) if query.get("alt") == "media" else (200, self.about(name))

    def answer(self):
        status, content, *headers = self.route(
            self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        kind = "application/octet-stream" if isinstance(content, bytes) else "application/json"
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {
            "Content-Type": kind,
            "Content-Length": len(content),
            **dict(*headers),
        }.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = answer


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.objects = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def environment(url):
    """Points each client, its search for credentials, and any other request at the stand-in."""
    services = "STORAGE_EMULATOR_HOST CLOUD_STORAGE_EMULATOR_ENDPOINT TENSORSTORE_GCS_HTTP_URL"
    metadata = ["GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"]
    return {
        **dict.fromkeys([*services.split(), "http_proxy", "https_proxy", "grpc_proxy"], url),
        **dict.fromkeys(metadata, url.removeprefix("http://")),
        "no_proxy": "127.0.0.1",
        "FSSPEC_GCS": '{"token": "anon"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }
