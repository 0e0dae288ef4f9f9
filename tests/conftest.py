import os
import signal
import socket
from pathlib import Path

# Threads do not speed up tiny models, and no test may depend on the network.
os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "DVC_NO_ANALYTICS": "1"}
os.environ |= dict.fromkeys(["FOLDWISE_STORE", "FOLDWISE_STORE_GB", "FOLDWISE_RETRAIN", "FOLDWISE_TENSORBOARD"], "")

import pytest

# A test run in the background ignores SIGINT, and its subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="make the GPUs visible to the tests")


def pytest_configure(config):
    # Many tests expect the CPU's defaults, its worker threads, or bit-identical results.
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _isolate_dvc_state(tmp_path_factory):
    os.environ["DVC_SITE_CACHE_DIR"] = str(tmp_path_factory.mktemp("dvc-state"))


@pytest.fixture(scope="session", autouse=True)
def _log_to_stderr():
    """Configure logging as the commands do."""
    from foldwise.core.command import configure_logging

    configure_logging()


@pytest.fixture
def project(tmp_path):
    """A project that has not run yet."""
    from tests.support.project import Project

    return Project.create(tmp_path / "project")


@pytest.fixture(scope="session")
def completed_project(tmp_path_factory):
    """A project after `dvc repro`. All tests share it, so a test that writes must use `completed_project_copy`."""
    from tests.support.project import Project

    project = Project.create(tmp_path_factory.mktemp("completed") / "project")
    project.repro()
    return project


@pytest.fixture
def completed_project_copy(completed_project, tmp_path):
    return completed_project.copy(tmp_path / "copy")


@pytest.fixture
def backbone(tmp_path):
    from tests.support.tiny_models import save_backbone

    return save_backbone(tmp_path / "backbone")


@pytest.fixture
def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def prepare_frames(tmp_path, monkeypatch):
    """A function that saves a training and a test frame in data/raw/, and returns them as `prepare` reads them."""
    from foldwise.config.plans import PreparePlan
    from foldwise.data.prepare import prepare_data

    monkeypatch.chdir(tmp_path)
    raw_directory = Path("data/raw")
    raw_directory.mkdir(parents=True)

    def prepare(train, test=None, folds=3, metric="accuracy", **data):
        data = {"task": "classification", "id": "id", "text": "text", "target": "liked"} | data
        for key, frame in {"train": train, "test": test}.items():
            if frame is not None:
                frame.to_csv(raw_directory / f"{key}.csv", index=False)
                data[key] = f"{key}.csv"
        return prepare_data(PreparePlan(data=data, folds=folds, seed=0, metric=metric), raw_directory)

    return prepare


@pytest.fixture(scope="session")
def extended_project(completed_project, tmp_path_factory):
    """`completed_project` with two probes, a refit and `share_per_fold`. A test that writes must copy it."""
    project = completed_project.copy(tmp_path_factory.mktemp("extended") / "project")
    probes = {"tuned": {"model": "logistic", "member": "a"}, "frozen": {"model": "logistic", "backbone": "tiny"}}
    project.set_params({"probes": probes, "refit": ["a"], "pseudo_label.share_per_fold": True})
    project.repro()
    return project
