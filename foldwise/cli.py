"""The `foldwise` command-line interface."""

# Imported on first use, so that `--help` is fast and each command loads only what it needs.
__lazy_modules__ = [
    "importlib.metadata",
    "foldwise.core.command",
    "foldwise.core.paths",
    "foldwise.exporting.kaggle",
    "foldwise.exporting.onnx_format",
    "foldwise.exporting.output",
    "foldwise.exporting.single_model",
    "foldwise.exporting.transformers_format",
    "foldwise.inference.predictor",
    "foldwise.inference.preload",
    "foldwise.inference.resources",
    "foldwise.project.check",
    "foldwise.project.init",
    "foldwise.project.init_options",
    "foldwise.project.member_import",
    "foldwise.project.model_scores",
    "foldwise.project.upgrade",
]

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer

from foldwise.core.command import configure_command
from foldwise.core.errors import UserError, exit_on_user_error, format_names
from foldwise.core.paths import ProjectPaths
from foldwise.exporting.kaggle import export_kaggle_bundle
from foldwise.exporting.onnx_format import export_onnx
from foldwise.exporting.output import stage_output_directory
from foldwise.exporting.single_model import SingleModel
from foldwise.exporting.transformers_format import export_transformers
from foldwise.inference.predictor import Predictor
from foldwise.inference.preload import preload_model
from foldwise.inference.resources import create_model_cache
from foldwise.project.check import check_project
from foldwise.project.init import create_project
from foldwise.project.init_options import InitOptions, InputFiles
from foldwise.project.member_import import import_from_revision
from foldwise.project.model_scores import read_model_scores
from foldwise.project.upgrade import upgrade_project

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

EncodingOption = Annotated[str | None, typer.Option(help="The files' encoding, such as cp1251. Overrides detection.")]
ColumnsOption = Annotated[list[str] | None, typer.Option(help="Column names for a file with no header row: text,label")]


def _get_single_value[T](option: str, values: list[T] | None) -> T | None:
    """Return the value of an option that may occur once. The parser itself would keep the last of several."""
    if values and len(values) > 1:
        raise UserError(f"{option} takes one value, got {format_names(map(str, values))}. Pass it once.")
    return values[0] if values else None


def _split_columns(values: list[str] | None) -> list[str]:
    """Split a single --columns at its commas. A repeated one gives one name each time."""
    if values and len(values) == 1:
        return [name.strip() for name in values[0].split(",")]
    return values or []


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foldwise {version('foldwise')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Train text models with `dvc repro`, and use them with this command."""
    configure_command()


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory of the new project.")],
    train: Annotated[list[Path] | None, typer.Option(help="The labelled table.")] = None,
    test: Annotated[list[Path] | None, typer.Option(help="Rows to predict; a holdout if they have labels.")] = None,
    external: Annotated[list[Path] | None, typer.Option(help="Unlabelled text. Repeatable.")] = None,
    text: Annotated[list[str] | None, typer.Option(help="The text column. Twice for a text pair.")] = None,
    symmetric: Annotated[bool, typer.Option("--symmetric", help="A pair's order carries no information.")] = False,
    target: Annotated[list[str] | None, typer.Option(help="The column to predict. Repeatable.")] = None,
    id_column: Annotated[list[str] | None, typer.Option("--id", help="The column of unique row ids.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="Rows with one value in this column share a fold.")] = None,
    task: Annotated[str | None, typer.Option(help="Such as regression, classification or multilabel.")] = None,
    metric: Annotated[str | None, typer.Option(help="Such as rmse, qwk, accuracy, f1 or auc.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Each class in order, positive last.")] = None,
    backbone: Annotated[list[str] | None, typer.Option(help="A Hub model or a directory. Repeatable.")] = None,
    recipe: Annotated[str | None, typer.Option(help="Start from a recipe's params.yaml.")] = None,
    preset: Annotated[str | None, typer.Option(help="fast, balanced or best.")] = None,
    time_limit: Annotated[str | None, typer.Option(help="Choose the best plan that runs in, say, 30m.")] = None,
    encoding: EncodingOption = None,
    columns: ColumnsOption = None,
) -> None:
    """Create a git and DVC project for your data. Omitted options are inferred."""
    with exit_on_user_error():
        options = {
            "text": text,
            "symmetric": symmetric,
            "target": target,
            "id": _get_single_value("--id", id_column),
            "group": _get_single_value("--group", group),
            "task": task,
            "classes": classes,
            "encoding": encoding,
            "columns": _split_columns(columns),
        }
        data = {key: value for key, value in options.items() if value}
        files = InputFiles(_get_single_value("--train", train), _get_single_value("--test", test), external or [])
        create_project(directory, InitOptions(files, data, metric, backbone or [], recipe, preset, time_limit))


@app.command()
def check() -> None:
    """Validate this project's settings and data, and estimate the time and disk that training takes."""
    with exit_on_user_error():
        check_project(ProjectPaths(Path()))


@app.command()
def pin(
    stages: Annotated[bool, typer.Option("--stages", help="Also replace the pipeline files that you edited.")] = False,
) -> None:
    """Upgrade this project's requirements.txt, dvc.yaml and stages/ to the installed foldwise."""
    with exit_on_user_error():
        upgrade_project(ProjectPaths(Path()), stages)


@app.command("import")
def import_member(
    name: Annotated[str, typer.Argument(help="The member's name under `imports` in params.yaml.")],
    revision: Annotated[str, typer.Option("--rev", help="A DVC experiment, or a git commit, branch or tag.")],
    member: Annotated[str, typer.Option(metavar="KEY", help="Its key in that revision, such as finetune/minilm.")],
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the member's custom head.")] = False,
) -> None:
    """Add a trained member from another experiment or commit to this project's blend, without retraining."""
    with exit_on_user_error():
        import_from_revision(ProjectPaths(Path()), name, revision, member, trust_code)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="models/final/, or a copy of it.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A table with the text column.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Its suffix sets the format.")],
    like: Annotated[Path | None, typer.Option(help="A sample submission whose columns to follow.")] = None,
    flags: Annotated[bool, typer.Option("--flags", help="Mark blank and truncated texts per row.")] = False,
    documents: Annotated[Path | None, typer.Option(help="The directory of the spans' documents.")] = None,
    lookup: Annotated[Path | None, typer.Option(help="A table with the context columns, such as prompts.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the model's custom head.")] = False,
    encoding: EncodingOption = None,
    columns: ColumnsOption = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default, a GPU if there is one.")] = None,
) -> None:
    """Predict every row of a table."""
    snapshot, manifest, graphs = preload_model(model, device)
    with exit_on_user_error():
        cache = create_model_cache(device, None)
        # `Predictor` is imported before the arguments are evaluated, while a thread verifies the model.
        predictor = Predictor.from_manifest(snapshot, manifest.result(), graphs, trust_code, cache)
        predictor.predict_file(source, output, like, flags, documents, lookup, encoding, _split_columns(columns))


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A model under models/, such as models/refit/NAME/, or a copy.")],
    export_format: Annotated[
        Literal["transformers", "onnx", "kaggle"], typer.Option("--format", help="Only kaggle takes an ensemble.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty directory.")],
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the model's custom head.")] = False,
) -> None:
    """Convert a model for use without foldwise installed."""
    with exit_on_user_error():
        if export_format == "kaggle":
            export_kaggle_bundle(model, output, trust_code)
            return
        write_export = export_onnx if export_format == "onnx" else export_transformers
        with stage_output_directory(output, model) as staging_directory:
            write_export(SingleModel.load(model, trust_code), staging_directory, read_model_scores(model))
