"""`foldwise init`: inference, options, recipes and error messages."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from dvc.utils.hydra import apply_overrides

from foldwise.config.json_schema import build_json_schema
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.planning.params_loader import read_params
from tests.support.cli import PROJECT_PATHS, isolate_init, read_project_params, run_cli, run_init
from tests.support.project import ROOT
from tests.support.tiny_models import make_essays, make_reviews

TABLE = make_reviews(60)
SCHEMA_MODELINE = "# yaml-language-server: $schema=params.schema.json\n"


@pytest.fixture(autouse=True)
def _isolate_init(tmp_path, monkeypatch):
    isolate_init(monkeypatch, tmp_path, commits=False)


def make_table(**sources):
    """Return a table with these columns. A string selects that column of TABLE."""
    return pd.DataFrame({name: TABLE[cells] if isinstance(cells, str) else cells for name, cells in sources.items()})


IMBALANCED_LABELS = [0] * 54 + [1] * 6
DECIMAL_COMMAS = [f"{row / 8:.3f}".replace(".", ",") for row in range(60)]
CHINESE = [f"这部电影的第{row}部分非常好看" for row in range(60)]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (make_table(id="id", review="text", liked="liked"), ("id", "review", "liked", "classification", "accuracy")),
        (make_table(qid="id", q="text", target=IMBALANCED_LABELS), ("qid", "q", "target", "classification", "f1")),
        (make_table(q="text", ok=[1 - n for n in IMBALANCED_LABELS]), (None, "q", "ok", "classification", "macro_f1")),
        (make_table(passage="text", target="score", error="length"), (None, "passage", "target", "regression", "rmse")),
        (make_table(row=range(60), body="text", stars="stars"), ("row", "body", "stars", "regression", "rmse")),
        (make_table(text="text", label="stars", kfold="liked"), (None, "text", "label", "classification", "accuracy")),
        (make_table(userId="stars", postID="id", a="text", b="score"), ("postID", "a", "b", "regression", "rmse")),
        (make_table(title="text", body=TABLE.text * 5, x="score"), (None, "body", "x", "regression", "rmse")),
        (make_table(a="text", b=DECIMAL_COMMAS), (None, "a", "b", "regression", "rmse")),
        (make_table(评论=CHINESE, 情感="liked"), (None, "评论", "情感", "classification", "accuracy")),
    ],
)
def test_init_infers_columns_task_and_metric(table, expected):
    output = run_init(table)
    data = read_project_params().data
    assert (data.id, data.text, *data.target, data.task, read_project_params().metric) == expected
    assert all(str(choice) in output for choice in expected if choice)


def test_init_target_is_column_missing_from_test_file():
    make_reviews(9, seed=1)[["id", "text", "mood"]].to_csv("unseen.csv", index=False)
    run_init(TABLE[["id", "text", "mood", "liked"]], "--test", "unseen.csv")
    assert (read_project_params().data.target, read_project_params().data.test) == (["liked"], "test.csv")


def test_init_reads_tsv_file_with_commas():
    make_table(body=TABLE.text.str.replace(" ", ", "), liked="liked").to_csv("mine.tsv", sep="\t", index=False)
    run_cli("init", "project", "--train", "mine.tsv")
    assert (read_project_params().data.train, read_project_params().data.text) == ("train.tsv", "body")


def test_init_options_override_inference_and_groups_limit_folds():
    make_reviews(9, seed=1)[["text"]].rename(columns={"text": "passage"}).to_csv("more.csv", index=False)
    run_init(
        TABLE, "--target", "score", "--target", "length", "--group", "mood", "--metric", "mae", "--external", "more.csv"
    )
    params = read_project_params()
    assert (params.data.target, params.data.group) == (["score", "length"], "mood")
    assert (params.folds, params.metric) == (3, "mae")
    assert list(pd.read_parquet(Path("project/data/raw", params.data.external[0].path))["text"]) == list(
        make_reviews(9, seed=1).text
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE[["text", "score", "liked"]], [], "could be any of 'score', 'liked'. Name it with --target."),
        (make_table(draft="text", final="text", y="score"), [], "any of 'draft', 'final'. Name it with --text."),
        (make_table(text="text", answer="stars"), [], "Pass --task regression or --task classification."),
        (TABLE[["id", "text"]], [], "looks like the target. Name it with --target."),
        (TABLE, ["--target", "likd"], "mine.csv has no column 'likd', which --target names. Did you mean 'liked'?"),
        (TABLE, ["--target", "liked", "--id", "mood"], "mine.csv, line 4: duplicate id"),
        (TABLE, ["--target", "mood", "--metric", "qwk"], "--class, from lowest to highest."),
        (TABLE, ["--target", "liked", "--metric", "acuracy"], "Did you mean 'accuracy'?"),
        (
            TABLE,
            ["--target", "liked", "--backbone", "./none"],
            "a saved model's directory or a Hub model, got './none'.",
        ),
        (TABLE, ["--target", "liked", "--test", "none.csv"], "none.csv does not exist."),
        (TABLE, ["--target", "mood", "--metric", "f1"], "--metric macro_f1"),
        (TABLE, ["--target", "liked", "--task", "classification", "--metric", "mae"], "error: --metric: "),
        (TABLE, ["--target", "liked", "--text", "liked"], "error: --text: "),
        (TABLE, ["--recipe", "none"], "'readability'"),
        (TABLE[:0], [], "mine.csv has no rows"),
    ],
)
def test_init_rejects_ambiguous_input_without_creating_files(table, options, message):
    output = run_init(table, *options, succeeds=False, directory="deep/project")
    assert message in output
    assert "params.yaml" not in output or "afterwards" in output
    assert ".staging" not in output
    assert list(Path().iterdir()) == [Path("mine.csv")]


@pytest.mark.parametrize(
    "name", ["no", "null", "010", "1e3", "2024-01-02", "a: b #c", "${lr}", "???", "[é]\\'\"", "<<"]
)
def test_init_column_name_survives_yaml_and_dvc_overrides(name):
    run_init(pd.DataFrame({"text": TABLE.text, name: TABLE.liked}), "--target", name)
    for learning_rate in ("5e-6", "6e-6"):
        apply_overrides("project/params.yaml", [f"lr={learning_rate}"])
    assert (read_project_params().data.target, read_project_params().lr) == ([name], 6e-6)


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_init_recipe_keeps_its_values_and_comments(path):
    Path("params.yaml").write_text(path.read_text())
    run_cli("init", "project", "--recipe", path.stem)
    assert read_project_params() == read_params(ProjectPaths(Path()))[0]
    assert Path("project/params.yaml").read_text() == SCHEMA_MODELINE + path.read_text()


def test_init_recipe_probe_uses_backbone_option(backbone):
    run_cli("init", "project", "--recipe", "readability-cpu", "--backbone", str(backbone))
    params = yaml.safe_load(Path("project/params.yaml").read_text())
    assert [params["probes"]["svr"]["member"]] == list(params["members"]) == ["backbone"]


def test_init_reports_group_candidate():
    table = make_table(text="text", liked="liked").assign(author_id=TABLE.index % 9)
    assert "Rows share values of 'author_id'" in run_init(table, "--target", "liked")


def test_init_recipe_uses_file_options():
    run_init(make_table(id="id", excerpt="text", target="score"), "--recipe", "readability")
    assert (read_project_params().data.test, read_project_params().folds, read_project_params().members.keys()) == (
        None,
        5,
        {"roberta", "xlnet", "electra", "deberta"},
    )


def test_init_copies_text_directory_as_corpus():
    Path("stories/old").mkdir(parents=True)
    Path("stories/old/one.txt").write_text("Once upon a time.")
    run_init(TABLE, "--target", "score", "--external", "stories")
    assert (
        Path("project/data/raw", read_project_params().data.external[0].path, "old/one.txt").read_text()
        == "Once upon a time."
    )


def test_init_recipe_omits_absent_lookup_table():
    table = make_table(student_id="id", text="text", content="score", wording="score")
    pd.DataFrame({"prompt_id": range(4), "prompt_question": "ba", "prompt_text": "be"}).to_csv("prompts_train.csv")
    run_init(table.assign(prompt_id=table.index % 4), "--recipe", "summaries-cpu")
    assert read_project_params().data.lookup.tables == ["prompts_train.csv"]


def test_init_span_recipe_copies_document_directories():
    names = {"id": "discourse_id", "text": "discourse_text", "essay": "essay_id", "kind": "discourse_type"}
    for seed, name in enumerate(["train", "holdout", "more"]):
        spans = make_essays(9, seed)
        Path(name).mkdir()
        for essay, document_text in spans[["essay", "whole"]].to_numpy():
            Path(name, f"{essay}.txt").write_text(document_text)
        spans.rename(columns=names | {"liked": "discourse_effectiveness"}).to_csv(f"{name}.csv", index=False)
    tables = ["--train", "train.csv", "--test", "holdout.csv", "--external", "more.csv"]
    output = run_cli("init", "project", *tables, "--recipe", "effectiveness-joined")
    assert "data.group" not in output  # A document's spans already share a fold.
    for directory in ("train", "test", "external1"):
        assert len(list(Path("project/data/raw", directory).glob("*.txt"))) == 9
    assert read_project_params().data.spans.document == "essay_id"


def test_init_writes_json_schema_that_params_names():
    run_init(TABLE[["text", "liked"]])
    assert PROJECT_PATHS.params.read_text().startswith(SCHEMA_MODELINE)
    assert read_json(PROJECT_PATHS.root / "params.schema.json") == build_json_schema()


def test_init_warning_names_original_file_once():
    TABLE[["text", "liked"]].assign(text=TABLE["text"] + " £5").to_csv("mine.csv", encoding="cp850", index=False)
    output = run_cli("init", "project", "--train", "mine.csv", "--encoding", "cp850")
    assert [line.partition(":")[0] for line in output.splitlines() if "reading as cp850" in line] == ["mine.csv"]
