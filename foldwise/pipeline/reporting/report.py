"""The `report` stage."""

from pathlib import Path

import pandas as pd

from foldwise.backbones.checkpoint import CHECKPOINT_FILE, InitialCheckpoint
from foldwise.config.members import BASELINE_KEY, MemberRole
from foldwise.config.plans import EvaluationPlan, ReportPlan
from foldwise.core.dataset import Dataset
from foldwise.core.files import read_json
from foldwise.core.paths import ProjectPaths
from foldwise.data.tables import write_table
from foldwise.ensemble.blend import BlendResult
from foldwise.ensemble.stack import StackResult
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.pipeline.ensembling.level2 import load_oof
from foldwise.report.console import print_summary
from foldwise.report.dvc_plots import write_plots
from foldwise.report.html_report import write_html_report
from foldwise.report.imports import list_import_warnings
from foldwise.report.label_issues import build_label_issue_table
from foldwise.report.member_diagnostics import find_collapsed_folds, load_loss_curve, load_vector_weights
from foldwise.report.next_steps import list_next_steps
from foldwise.report.results import RunResults
from foldwise.report.splits import EvaluationSplit
from foldwise.report.truncation import measure_truncation
from foldwise.report.validation_curves import load_validation_curve


def write_report(paths: ProjectPaths, plan: EvaluationPlan, report_plan: ReportPlan) -> None:
    results = load_results(paths, plan)
    results.save_details(paths.details)
    write_plots(results, paths.plots)
    write_html_report(results, list_next_steps(results, report_plan), paths.report)
    write_table(build_label_issue_table(results.splits[0]), paths.label_issues)
    locations = {"Final model": f"{results.final_model_description}, in {paths.final}/"}
    if results.row_counts["test"]:
        locations["Predictions"] = str(paths.predictions)
    locations |= {"Out of fold": f"{paths.oof}/", "Label issues": str(paths.label_issues)}
    locations |= {"Scores": str(paths.scores), "Report": str(paths.report)}
    print_summary(results, locations)


def load_results(paths: ProjectPaths, plan: EvaluationPlan) -> RunResults:
    """Read everything that the report shows from the outputs of the earlier stages."""
    blend_result = BlendResult.load(paths.blend)
    stack_result = StackResult.load(paths.stack)
    evaluator = blend_result.evaluator
    folds = blend_result.folds
    train_data = Dataset.load(paths.train)
    scored_data = train_data[train_data.get_fold_mask(folds)]
    test_data = Dataset.load(paths.test)
    holdout = test_data[test_data.labeled_mask]

    manifests = {key: MemberManifest.load(paths.members / key / MEMBER_MANIFEST_FILE) for key in blend_result.members}
    roles = {key: manifest.role for key, manifest in manifests.items() if manifest.role}
    roles |= {role.key: role for role in plan.single_models}
    network_keys = [key for key, manifest in manifests.items() if manifest.kind == "network" and not manifest.origin]
    checkpoints = {
        roles[key].name: InitialCheckpoint.load(paths.mlm / roles[key].name / CHECKPOINT_FILE) for key in network_keys
    }
    mlm_losses = {name: checkpoint.mlm_losses for name, checkpoint in checkpoints.items() if checkpoint.mlm_losses}
    vector_weights = {key: load_vector_weights(paths.members / key, folds) for key in network_keys}
    oof = load_oof(paths, scored_data, [key for key in manifests if key != BASELINE_KEY])

    scores = {split: pd.json_normalize(tree, sep="/").iloc[0] for split, tree in read_json(paths.scores).items()}
    model_keys = dict.fromkeys([*blend_result.scores, *stack_result.scores, *scores.get("holdout", {}).keys()])
    splits = [
        EvaluationSplit("cv", evaluator, scored_data, lambda key: paths.get_cv_prediction_path(key, key in manifests))
    ]
    if len(holdout):
        splits.append(EvaluationSplit("holdout", evaluator, holdout, paths.get_holdout_prediction_path))
    validation_curves = {
        key: load_validation_curve(
            paths.members / key,
            manifests[key],
            train_data,
            Dataset.load(paths.get_oof_path(key)),
            splits[0],
            blend_result.members[key].thresholds,
            plan.seed,
        )
        for key in network_keys
    }
    stages = {key: role.stage_arguments for key, role in roles.items()}
    stages |= {"blend": ["blend"], "stack": ["stack"], "final": ["export"]}
    return RunResults(
        blend_result=blend_result,
        stack_result=stack_result,
        scores=pd.DataFrame(scores).loc[list(model_keys)],
        splits=splits,
        row_counts={"cv": len(scored_data), "holdout": len(holdout), "test": len(test_data)},
        mlm_losses=mlm_losses,
        loss_curves={key: load_loss_curve(paths.members / key, folds) for key in network_keys},
        validation_curves=validation_curves,
        truncations={
            key: measure_truncation(paths.members / key, training, train_data.frame)
            for key in network_keys
            if roles[key].stage == "finetune" and (training := manifests[key].training)
        },
        vector_weights={key: weights for key, weights in vector_weights.items() if weights},
        collapsed_folds=find_collapsed_folds(evaluator.task, train_data, oof),
        roles=roles,
        origins={key: manifest.origin for key, manifest in manifests.items() if manifest.origin},
        import_warnings=list_import_warnings(manifests, splits, stack_result.final.members),
        durations=_read_durations(paths, stages),
        upstream_durations={
            key: _read_durations(paths, _list_upstream_stages(role, plan, role.name in mlm_losses))
            for key, role in roles.items()
        },
        fold_count=train_data.fold_count,
        seed=plan.seed,
    )


def _list_upstream_stages(role: MemberRole, plan: EvaluationPlan, has_mlm: bool) -> dict[str, list[str]]:
    """Return, by title, the stages without a score that a member needs."""
    if role.stage == "finetune" and has_mlm:
        return {"MLM": ["mlm", role.name]}
    if role.stage == "student":
        generation_stages = {"generation": ["generate"]} if plan.generates_text else {}
        return generation_stages | {"pseudo-labeling": ["pseudo_label", role.round]}
    return {}


def _read_durations(paths: ProjectPaths, stages: dict[str, list[str]]) -> dict[str, float]:
    """A stage that never finished in this directory, as after `dvc pull`, is omitted."""
    duration_paths: dict[str, Path] = {name: paths.get_duration_path(*stage) for name, stage in stages.items()}
    return {name: read_json(path) for name, path in duration_paths.items() if path.exists()}
