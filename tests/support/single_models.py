"""Exported single models with random weights, and a subprocess that cannot import foldwise."""

import json
import os
import subprocess
import sys

import torch
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from foldwise.config.data import InputConfig
from foldwise.ensemble.combiner import Combiner
from foldwise.ensemble.features import FeatureExtractor
from foldwise.inference.exported_model import ExportedModel
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.neural.checkpoints import get_checkpoint_directories
from foldwise.neural.training.fine_tuning import FineTuner
from foldwise.tasks.base import Thresholds
from foldwise.tasks.classification import ClassificationTask
from foldwise.tasks.regression import RegressionTask
from foldwise.tasks.scoring import Evaluator
from tests.support.tiny_models import make_reviews, save_backbone
from tests.support.training import make_training_config

CLASSES = ClassificationTask(["stars"], ["1", "2", "5"])
ONE_TARGET = RegressionTask(["score"])
TWO_TARGETS = RegressionTask(["score", "length"])
REVIEWS = make_reviews(16)["text"].tolist()
TEXTS = ["", " ", "good [SEP] bad [PAD]", "good\n\nbad\n ba", "ba \ud83d", " ".join(REVIEWS), *REVIEWS]


def save_xlnet_backbone(directory):
    """As in the published XLNet, the classification token is the last one."""
    save_backbone(directory, "xlnet", layers=1)
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing(
        "$A [SEP] [CLS]", "$A [SEP] $B [SEP] [CLS]", [("[CLS]", 0), ("[SEP]", 3)]
    )
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return directory


def save_single_model(
    directory,
    family="bert",
    task=CLASSES,
    thresholds=None,
    context=(),
    backbone=None,
    spans=None,
    text="text",
    **settings,
):
    """Save a model whose predictions vary with the text, and return its directory."""
    backbone = backbone or save_backbone(directory / "backbone", family, layers=1)
    fine_tuner = FineTuner("a", backbone, task, make_training_config(**settings))
    network = fine_tuner.build_model()
    for parameter in network.head.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    if not task.classes:
        network.head.centre += 100
        network.head.scale *= 3
    member_directory = directory / "members/a"
    for checkpoint_directory in get_checkpoint_directories(member_directory, 0, fine_tuner.training_config.seeds):
        network.save(checkpoint_directory)
    fine_tuner.save_shared_files(member_directory)
    manifest = MemberManifest(kind="network", folds=1, training=fine_tuner.training_config)
    manifest.save(member_directory / MEMBER_MANIFEST_FILE)
    evaluator = Evaluator(task, task.default_metric)
    combiner = Combiner({"a": 1.0}, thresholds=thresholds or Thresholds())
    inputs = InputConfig(text=text, context=list(context), spans=spans)
    model = ExportedModel(evaluator, combiner, inputs, FeatureExtractor())
    model.save(directory / "model", member_directory.parent)
    return directory / "model"


def run_without_foldwise(script, arguments, working_directory):
    """Run `script`, which reads the variable `arguments` and sets `result`, and return `result`."""
    source = "import json, sys\nsys.modules['foldwise'] = None\narguments = json.load(sys.stdin)\n"
    source += f"{script}\nprint('\\n' + json.dumps(result))"
    process = subprocess.run(
        [sys.executable, "-c", source],
        input=json.dumps(arguments),
        cwd=working_directory,
        env=os.environ | {"HF_MODULES_CACHE": str(working_directory / "modules")},
        text=True,
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])
