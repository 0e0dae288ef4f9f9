"""The `generate` stage."""

__lazy_modules__ = ["pandas", "foldwise.core.dataset", "foldwise.generation.generator"]

import pandas as pd

from foldwise.config.plans import GeneratePlan
from foldwise.core.dataset import save_frame
from foldwise.core.files import skip_stage, write_json
from foldwise.core.paths import ProjectPaths
from foldwise.generation.generator import CorpusGenerator, create_backend


def generate_texts(paths: ProjectPaths, plan: GeneratePlan) -> None:
    config = plan.generation
    if not config:
        skip_stage("params.yaml has no `generate` section", paths.generated_corpus.parent)
        return
    # The training texts are not even read unless the prompts include them.
    examples = sorted(set(pd.read_parquet(paths.train_texts)["text"])) if config.examples else []
    generator = CorpusGenerator(config, create_backend(config, paths.raw), examples, paths.completion_cache)
    save_frame(generator.generate_corpus(), paths.generated_corpus)
    write_json(paths.generated_corpus.with_name("counts.json"), generator.counts)
