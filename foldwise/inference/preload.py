"""Background verification of an exported model and compilation of its graphs. Both release the GIL."""

from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from foldwise.core.files import read_json
from foldwise.inference.manifest import MEMBERS_DIRECTORY
from foldwise.inference.snapshot import ModelSnapshot


class PendingModel(NamedTuple):
    snapshot: ModelSnapshot
    content: Future[dict[str, Any]]
    graphs: dict[str, Future[Any]]
    """By member key, the compiled OpenVINO graph."""


def preload_model(path: str | Path, device: str | None = None) -> PendingModel:
    """Start loading the model at `path` in a thread, so that the caller can import `Predictor` meanwhile."""
    snapshot = ModelSnapshot(Path(path))
    pool = ThreadPoolExecutor(1)
    content = pool.submit(snapshot.verify)
    graphs = {}
    graph_paths = list(snapshot.original_directory.glob(f"{MEMBERS_DIRECTORY}/*/*.onnx"))
    if graph_paths and device in (None, "cpu") and find_spec("openvino"):
        # Imported in this thread, because two threads that import NumPy concurrently can see it partly initialized.
        from foldwise.serving.openvino_compile import compile_graph

        def compile_member_graph(directory: Path) -> Any:
            content.result()  # A damaged graph must not reach the runtime.
            member_manifest = read_json(directory / "member.json")
            return compile_graph(directory / member_manifest["graph"], member_manifest["training"]["precision"])

        graphs = {file.parent.name: pool.submit(compile_member_graph, file.parent) for file in graph_paths}
    pool.shutdown(wait=False)
    return PendingModel(snapshot, content, graphs)
