"""The suite's tables: the gain of each stage, and of each variant over the first."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.suite.runs import RunResult
from benchmarks.suite.statistics import estimate_error_reduction
from benchmarks.support.timing import print_header, print_row
from foldwise.report.bootstrap import ConfidenceInterval

# By task, one result per seed.
VariantResults = dict[str, list[RunResult]]


def list_stage_pairs(result: RunResult, split: str) -> Iterator[tuple[str, str]]:
    """Yield each model's key in `errors` with that of the model that it should improve on."""
    keys = [key for key in result["errors"] if key.startswith(f"{split}.")]
    networks = [key for key in keys if key.startswith(f"{split}.finetune.")]
    for network in networks:
        yield network, f"{split}.baseline"
        member_name = network.rpartition(".")[2]
        yield from ((key, network) for key in keys if key != network and key.endswith(f".{member_name}"))
    if f"{split}.stack" in keys:
        yield f"{split}.stack", f"{split}.blend"
    yield from ((f"{split}.final", network) for network in networks)


def format_interval(interval: ConfidenceInterval) -> str:
    if interval.low <= interval.high:
        return f"{interval.value:+.1%} ({interval.low:+.1%} to {interval.high:+.1%})"
    return f"{interval.value:+.1%}"


def format_reductions(candidate: VariantResults, key: str, reference: VariantResults, reference_key: str) -> list[str]:
    """Return one cell per task and one for their mean. A task in which either model is missing is left out."""
    ratios_by_task = {
        task_name: [
            result["errors"][key] / reference_result["errors"][reference_key]
            for result, reference_result in zip(candidate.get(task_name, []), reference_results, strict=False)
            if key in result["errors"] and reference_key in reference_result["errors"]
        ]
        for task_name, reference_results in reference.items()
    }
    groups = [[ratios] for ratios in ratios_by_task.values()] + [list(filter(None, ratios_by_task.values()))]
    return [format_interval(estimate_error_reduction(group)) if any(group) else "" for group in groups]


def print_stage_table(name: str, results: VariantResults, split: str) -> None:
    print(f"\nError reduction by stage, for {name}\n")
    print_header("model", "against", *results, "mean")
    pairs = [pair for task_results in results.values() for pair in list_stage_pairs(task_results[0], split)]
    for key, reference_key in dict.fromkeys(pairs):
        print_row(key, reference_key, *format_reductions(results, key, results, reference_key))


def print_variant_table(results_by_variant: dict[str, VariantResults], split: str) -> None:
    (reference_name, reference), *candidates = results_by_variant.items()
    print(f"\nError reduction of {split}.final against {reference_name}\n")
    print_header("variant", *reference, "mean", "relative time")
    for name, candidate in candidates:
        time_ratio = geometric_mean(
            result["seconds"] / reference_result["seconds"]
            for task_name, results in candidate.items()
            for result, reference_result in zip(results, reference[task_name], strict=True)
        )
        print_row(
            name, *format_reductions(candidate, f"{split}.final", reference, f"{split}.final"), f"{time_ratio:.2f}"
        )
