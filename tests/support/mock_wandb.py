"""As much of Weights & Biases' server as its real client needs to open, resume and finish a run."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockWandb(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.history = {}  # the rows that each run has logged, by its id
        self.deleted = set()

    def answer(self, path, request):
        """An HTTP status and a body."""
        if path.endswith("/file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.history[path.split("/")[-2]] += map(json.loads, lines)
            return 200, {}
        operation, run = request.get("operationName"), (request.get("variables") or {}).get("name")
        project = {"id": "1", "name": "mocl_dist", "entity": {"id": "1", "name": "team"}}
        if operation == "RunResumeStatus":
            exists = run in self.history and run not in self.deleted
            return 200, {"data": {"model": project | {"bucket": self._stored(run) if exists else None}}}
        if operation == "UpsertBucket":
            if run in self.deleted:
                return 410, {"errors": [{"message": f"run {run} was previously created and deleted"}]}
            self.history.setdefault(run, [])
            return 200, {"data": {"upsertBucket": {"bucket": {"id": run, "name": run, "project": project}}}}
        if operation == "CreateRunFiles":
            return 200, {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}}
        return 200, {"data": {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}}

    def _stored(self, run):
        counts = {"historyLineCount": len(self.history[run]), "eventsLineCount": 0, "logLineCount": 0}
        tails = {"historyTail": "[]", "eventsTail": "[]", "summaryMetrics": "{}", "config": "{}"}
        return {"id": run, "name": run, "wandbConfig": '{"t": 1}'} | counts | tails


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            data = gzip.decompress(data)
        status, answer = self.server.answer(self.path, json.loads(data))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def mock_wandb():
    with MockWandb() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
