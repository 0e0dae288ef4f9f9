"""Resolution of a backbone's weights, in a local directory and on a mock Hub."""

import hashlib
import json
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file
from transformers import AutoModel

from foldwise.core.errors import UserError
from foldwise.core.paths import ProjectPaths
from foldwise.neural.modeling.pretrained import load_pretrained
from foldwise.planning.sources import inspect_backbone, resolve_backbone
from foldwise.project.init import create_project
from foldwise.project.init_options import InitOptions, InputFiles
from tests.support.tiny_models import save_backbone

COMMIT = "a" * 40
PATHS = ProjectPaths(Path())


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.directory` as the model some/model. Files named in `server.denied` are gated."""

    def do_GET(self):
        directory = self.server.directory
        names = [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]
        name = self.path.partition(f"/resolve/{COMMIT}/")[2]
        status = 200
        headers = {"ETag": hashlib.sha1(name.encode()).hexdigest(), "X-Repo-Commit": COMMIT}
        if "/tree/" in self.path:
            entries = [{"type": "file", "path": name, "size": (directory / name).stat().st_size} for name in names]
            body = json.dumps([entry | {"oid": hashlib.sha1(entry["path"].encode()).hexdigest()} for entry in entries])
        elif not name:
            body = json.dumps({"id": "some/model", "sha": COMMIT})
        elif name in self.server.denied:
            status = 401
            body = "Access is restricted."
            headers["X-Error-Code"] = "GatedRepo"
        else:
            self.server.requested.add(name)
            body = (directory / name).read_bytes()
        content = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_backbone(tmp_path / PATHS.raw / "model", layers=1)


@pytest.fixture
def hub(model_directory, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.directory = model_directory
        server.denied = set()
        server.requested = set()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def convert_to_bin(directory, **save_options):
    torch.save(load_file(directory / "model.safetensors"), directory / "pytorch_model.bin", **save_options)
    (directory / "model.safetensors").unlink()


def nest_as_sentence_transformer(directory):
    files = list(directory.iterdir())
    (directory / "0_Transformer").mkdir()
    for file in files:
        shutil.move(file, directory / "0_Transformer")
    (directory / "config.json").write_text('{"__version__": "0.3.3"}')
    (directory / "modules.json").write_text(json.dumps([{"idx": 0, "path": "0_Transformer"}]))


def assert_backbone_loads(name):
    backbone = resolve_backbone(name, None, PATHS)
    assert inspect_backbone(backbone, PATHS)[1]["model_type"] == "bert"
    assert load_pretrained(backbone.get_directory(PATHS.raw), dropout=0.0)[1] == []


def test_hub_download_skips_weight_variants(hub, model_directory):
    convert_to_bin(model_directory)
    for name in ("pytorch_model.generator.bin", "model.fp16.safetensors"):
        (model_directory / name).write_bytes(b"unused")
    assert_backbone_loads("some/model")
    assert [name for name in hub.requested if not name.endswith(".json")] == ["pytorch_model.bin"]


def test_hub_download_completes_a_cache_that_contains_only_the_generator(hub, model_directory):
    convert_to_bin(model_directory)
    (model_directory / "pytorch_model.generator.bin").write_bytes(b"unused")
    snapshot = resolve_backbone("some/model", None, PATHS).get_directory(PATHS.raw)
    (snapshot / "pytorch_model.bin").unlink()
    (snapshot / "pytorch_model.generator.bin").write_bytes(b"unused")
    assert_backbone_loads("some/model")


def test_hub_download_completes_missing_shards(hub, model_directory):
    model = AutoModel.from_pretrained(model_directory)
    model.save_pretrained(model_directory, max_shard_size="8KB")
    (model_directory / "model.safetensors").unlink(missing_ok=True)
    next(resolve_backbone("some/model", None, PATHS).get_directory(PATHS.raw).glob("model-00002-of-*")).unlink()
    assert_backbone_loads("some/model")


def test_gated_model_error_includes_login_command(hub):
    hub.denied = {"config.json", "model.safetensors"}
    with pytest.raises(UserError, match=r"gated model.*huggingface\.co/some/model.*hf auth login"):
        resolve_backbone("some/model", None, PATHS)


def test_pre_zip_checkpoint_is_rejected_until_saved_again(model_directory):
    convert_to_bin(model_directory, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"PyTorch before 1\.6.*revision: refs/pr/N.*torch\.save"):
        inspect_backbone(resolve_backbone("model", None, PATHS), PATHS)
    path = model_directory / "pytorch_model.bin"
    torch.save(torch.load(path, weights_only=False), path)
    assert_backbone_loads("model")


def test_truncated_bin_checkpoint_is_rejected(model_directory):
    convert_to_bin(model_directory)
    path = model_directory / "pytorch_model.bin"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"pytorch_model\.bin is damaged"):
        inspect_backbone(resolve_backbone("model", None, PATHS), PATHS)


@pytest.mark.parametrize("name", ["model", "some/model"])
def test_nested_sentence_transformer_loads(hub, model_directory, name):
    nest_as_sentence_transformer(model_directory)
    assert_backbone_loads(name)


def test_init_copies_the_weights_of_a_nested_sentence_transformer(model_directory, tmp_path, monkeypatch):
    nest_as_sentence_transformer(model_directory)
    create_project(
        tmp_path / "project", InitOptions(InputFiles(None, None, []), {}, None, [str(model_directory)], None)
    )
    monkeypatch.chdir(tmp_path / "project")
    assert_backbone_loads("backbones/model")
