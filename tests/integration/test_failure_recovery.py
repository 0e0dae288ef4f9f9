"""After a signal, a failed write or a failed download, the user gets a message and loses no completed work."""

import errno
import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from foldwise.core.errors import exit_on_user_error
from foldwise.neural.modeling.pretrained import load_tokenizer
from tests.support.project import REMOVE

# Runs a stage, and sends it a signal just before its first atomic rename.
KILLED_STAGE_SCRIPT = """
import os, pathlib, runpy, signal, sys
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), getattr(signal, os.environ["SIGNAL_NAME"]))
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""
STAGES = ["plan", "prepare", "baseline", "mlm@a", "pseudo_label@student1", "student@student1-a"]
STAGES += ["blend", "stack", "export", "predict", "evaluate", "report"]


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_run_killed_in_each_stage_matches_an_uninterrupted_run(
    completed_project, completed_project_copy, tmp_path, signal_name
):
    (tmp_path / "killed.py").write_text(KILLED_STAGE_SCRIPT)
    (tmp_path / "python").write_text(f'#!/bin/sh\nSIGNAL_NAME={signal_name} exec {sys.executable} -m killed "$@"\n')
    (tmp_path / "python").chmod(0o755)
    for stage in STAGES[signal_name == "SIGINT" :: 2]:
        command = f"PYTHONPATH={tmp_path} PATH={tmp_path}:$PATH {sys.executable} -m dvc repro -sf {stage}"
        output = completed_project_copy.run_command(command, succeeds=False)
        assert "Traceback" not in output
        assert ("Rerun the command to resume" if signal_name == "SIGINT" else "exited with") in output
        assert completed_project_copy.repro() <= {stage}  # Nothing, if DVC's cache has the outputs.
        assert completed_project_copy.repro(stage, force=True) == {stage}
    assert completed_project_copy.scores == completed_project.scores
    expected_predictions = (completed_project.root / "data/predictions.csv").read_text()
    assert (completed_project_copy.root / "data/predictions.csv").read_text() == expected_predictions
    assert not list(completed_project_copy.root.rglob(".draft-*"))


def test_failed_write_prints_a_message_and_the_next_run_succeeds(project):
    project.set_params({"members.b": REMOVE, "mlm.epochs": 0})
    project.repro("auxiliary@a")
    output = project.run_command("ulimit -f 16; python -m stages.finetune a", succeeds=False)
    assert "File too large" in output
    assert "and rerun the command" in output
    assert "Traceback" not in output
    assert not list(project.root.glob(".scratch/**/fold*"))
    assert project.repro("finetune@a") == {"finetune@a"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_is_reported_for_python_and_rust_writers(backbone):
    for write in (lambda path: Path(path).write_text("x"), load_tokenizer(backbone).backend_tokenizer.save):
        with (
            pytest.raises(SystemExit, match=f"{os.strerror(errno.ENOSPC)}.*Free some disk space"),
            exit_on_user_error(),
        ):
            write("/dev/full")


class FakeHubHandler(BaseHTTPRequestHandler):
    """Serves `server.directory` as any model, and truncates each file in `server.truncated_files`."""

    commit = "a" * 40

    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        files = sorted(self.server.directory.iterdir())
        if "/tree/" in self.path:
            entries = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": self.get_oid(f.name)} for f in files
            ]
            body = json.dumps(entries).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": file.name} for file in files]
            body = json.dumps({"id": "some/model", "sha": self.commit, "siblings": siblings}).encode()
        else:
            body = (self.server.directory / name).read_bytes()
        self.send_response(200)
        for header, value in {
            "Content-Length": len(body),
            "ETag": self.get_oid(name),
            "X-Repo-Commit": self.commit,
        }.items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:10] if name in self.server.truncated_files else body)

    do_HEAD = do_GET

    def get_oid(self, name):
        return hashlib.sha1(name.encode()).hexdigest()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("file_name", ["model.safetensors", "tokenizer_config.json"])
def test_interrupted_download_is_reported_and_then_completed(project, backbone, tmp_path, file_name):
    project.set_params({"members.a.backbone": "some/model"})
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as hub:
        hub.directory = backbone
        hub.truncated_files = {file_name}
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        command = f"HF_HUB_OFFLINE=0 HF_HOME={tmp_path}/hub HF_ENDPOINT={address} python -m stages.plan"
        output = project.run_command(command, succeeds=False)
        assert "members.a.backbone: 'some/model'" in output
        assert "Hugging Face Hub" in output
        assert "Traceback" not in output
        hub.truncated_files = set()
        project.run_command(command)
        hub.shutdown()
    assert next(tmp_path.glob(f"hub/**/snapshots/*/{file_name}")).read_bytes() == (backbone / file_name).read_bytes()
    project.run_command(command)  # With the server stopped, the cached copy is used.


def test_pipeline_opens_no_network_connection(project):
    project.set_params({"members.b": REMOVE, "distill": {"backbone": "tiny", "epochs": 1}})
    script = f"""
import os, pathlib, sys
def exit_on_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "urllib.Request"):
        os.write(2, f"{{event}} {{arguments}}".encode())
        os._exit(3)
sys.addaudithook(exit_on_connection)
from tests.support.project import Project
assert "distill" in Project(pathlib.Path({str(project.root)!r})).repro()
assert sys.modules["openvino_telemetry"] is None
"""
    offline_variables = ("HF_HUB_OFFLINE", "DVC_NO_ANALYTICS", "CI")
    environment = {name: value for name, value in project.environment().items() if name not in offline_variables}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "socket." not in process.stderr
