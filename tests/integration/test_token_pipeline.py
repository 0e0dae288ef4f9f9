"""Token classification, from the user's files to the report and `Predictor`."""

import re

import pandas as pd
import pytest

from foldwise import Predictor
from foldwise.core.dataset import Dataset
from foldwise.core.errors import UserError
from tests.support.cli import run_cli
from tests.support.entities import make_tagged_texts, write_conll, write_json_lines
from tests.support.project import Project

ENTITY_COLUMNS = ["id", "start", "end", "label", "score", "text"]
# The test texts exceed max_length.
TEST_TEXTS = make_tagged_texts(20, 1, (3, 12))


@pytest.fixture(scope="module")
def token_project(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("tokens") / "project")
    train = make_tagged_texts(60)[["id", "text", "entities"]]
    train.loc[len(train)] = ["<i>", "<script>ba</script> good ce", [[8, 10, "blame"]]]  # No model predicts this entity.
    write_json_lines(train, project.raw / "train.jsonl")
    write_json_lines(TEST_TEXTS[["id", "text", "entities"]], project.raw / "test.jsonl")
    project.write("external.csv", make_tagged_texts(16, 2)[["text"]])
    project.set_params(
        {
            "data.task": "token_classification",
            "data.train": "train.jsonl",
            "data.test": "test.jsonl",
            "data.target": "entities",
            "folds": 2,
            "metric": "entity_f1",
            "max_length": 24,
            "epochs": 8,
            "batch_size": 8,
            "members": {"a": {"backbone": "tiny"}},
            "probes": {"frozen": {"model": "logistic", "backbone": "tiny"}},
            "pseudo_label": {"keep_confident": 0.5, "meta": {}},
            "stack": {"trees": 5, "start": "blend"},
            "refit": ["a"],
            "average": ["a"],
            "distill": {"backbone": "tiny"},
        }
    )
    project.repro()
    return project


def list_entities(predictions):
    return set(predictions[["id", "start", "end", "label"]].itertuples(index=False, name=None))


def test_token_pipeline_runs_every_stage(token_project):
    holdout = token_project.scores["holdout"]
    scores = [holdout[key]["a"] for key in ("finetune", "student1", "refit", "average")]
    assert min(*scores, holdout["probe"]["frozen"], *map(holdout.get, ["baseline", "stack", "final", "distill"])) > 0.7


def test_holdout_score_is_f1_of_predicted_character_offsets(token_project):
    expected = {(row.id, *entity.values()) for row in TEST_TEXTS.itertuples() for entity in row.entities}
    actual = list_entities(token_project.predictions)
    assert list(token_project.predictions) == ENTITY_COLUMNS
    f1 = 2 * len(expected & actual) / (len(expected) + len(actual))
    assert token_project.scores["holdout"]["final"] == pytest.approx(f1, abs=1e-5)


def test_pseudo_label_filter_keeps_whole_documents(token_project):
    corpus = pd.read_parquet(token_project.root / "data/corpus/external.parquet")
    pseudo_labels = Dataset.load(token_project.root / "data/pseudo_labels/student1.parquet")
    is_kept = corpus["id"].isin(pseudo_labels[pseudo_labels.fold_ids == 0].frame["id"])
    assert set(is_kept.groupby(corpus["document"]).mean()) == {0, 1}


def test_predict_command_equals_predict_stage_in_any_chunk_size(token_project, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.inference.predictor.ROWS_PER_CHUNK", 70)
    command = ["predict", token_project.root / "models/final", token_project.raw / "test.jsonl", "-o"]
    run_cli(*command, tmp_path / "all.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "all.csv"), token_project.predictions, atol=1e-4)

    (tmp_path / "sample.csv").write_text("ID,label,start,end\n")
    run_cli(*command, tmp_path / "like.csv", "--like", tmp_path / "sample.csv")
    expected = token_project.predictions[["id", "label", "start", "end"]].rename(columns={"id": "ID"})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "like.csv"), expected)
    (tmp_path / "sample.csv").write_text("id,entities\n")
    output = run_cli(*command, tmp_path / "like.csv", "--like", tmp_path / "sample.csv", succeeds=False)
    assert "one row per entity" in output


def test_predict_command_reads_conll(token_project, tmp_path):
    write_conll(TEST_TEXTS, tmp_path / "test.conll")
    run_cli("predict", token_project.root / "models/final", tmp_path / "test.conll", "-o", tmp_path / "out.csv")
    columns = ["start", "end", "label", "text"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv")[columns], token_project.predictions[columns])


def test_predictor_keeps_index_and_ids_of_texts_with_entities(token_project):
    predictor = Predictor.load(token_project.root / "models/final")
    rows = pd.DataFrame(
        {"id": [7, 7, 8, 9], "text": ["ba ce good lovely di.", " ", "ba be", "ca\n co bad"]}, list("wxyz")
    )
    predictions = predictor.predict(rows)
    assert predictions.drop(columns="score").to_records().tolist() == [
        ("w", 7, 6, 17, "praise", "good lovely"),
        ("z", 9, 7, 10, "blame", "bad"),
    ]
    assert predictions["score"].between(0.3, 1).all()
    assert predictions.attrs["text_blank"] == 1
    assert predictor.predict(rows["text"].tolist())["id"].tolist() == ["0", "3"]
    for texts in ([], [""], ["ba be"], rows[:0]):
        assert predictor.predict(texts).shape == (0, len(ENTITY_COLUMNS))
    with pytest.raises(UserError, match="one row per entity"):
        predictor.predict(rows, flags=True)


@pytest.mark.parametrize("export_format", ["onnx", "transformers"])
def test_export_refuses_single_network_formats(token_project, tmp_path, export_format):
    model = token_project.root / "models/distilled"
    assert "--format kaggle" in run_cli(
        "export", model, "--format", export_format, "-o", tmp_path / "x", succeeds=False
    )


def test_report_shows_scores_per_type_and_escaped_entities_in_place(token_project):
    page = (token_project.root / "metrics/report.html").read_text()
    assert "<script>" not in page
    assert '&lt;script&gt;<mark class="c4 wrong">ba<small>' in page
    holdout_table = page.partition("Entities in holdout")[2].partition("</table>")[0]
    entity_count = sum(entity["label"] == "praise" for entities in TEST_TEXTS["entities"] for entity in entities)
    assert f"praise</bdi></th><td>{entity_count}</td>" in holdout_table


def test_check_counts_texts_and_words(token_project, monkeypatch):
    monkeypatch.chdir(token_project.root)
    output = run_cli("check")
    assert re.search(r"61 labeled rows \([\d,]+ words\)", output)
    assert "20 rows, 20 scored" in output
    assert "16 new texts" in output
