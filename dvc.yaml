# Stages read their settings from data/plan/, where `plan` gives each one only what it uses.
vars: [{probes: {}, imports: {}}]  # Makes those keys optional in params.yaml.
stages:
  example:
    cmd: python -m stages.example
    deps: [stages/example.py]
    outs: [data/raw/example]
  plan:
    cmd: python -m stages.plan
    params: [{params.yaml: null}]
    deps: [stages/custom.py, data/raw, stages/plan.py, foldwise/core, foldwise/tasks, foldwise/backbones,
           foldwise/config, foldwise/planning]
    outs: [data/plan]
  prepare:
    cmd: python -m stages.prepare
    deps: [data/plan/prepare.json, data/raw, stages/prepare.py, foldwise/core, foldwise/tasks, foldwise/backbones,
           foldwise/config, foldwise/data, foldwise/pipeline/preparation]
    outs: [data/prepared]
  imports:
    foreach: ${imports}
    do:
      cmd: python -m stages.imports ${key}
      deps: ["data/plan/imports/${key}.json", data/raw, data/prepared, stages/imports.py, foldwise/core, foldwise/tasks,
             foldwise/backbones, foldwise/config, foldwise/data, foldwise/neural, foldwise/members, foldwise/importing,
             foldwise/pipeline/importing]
      outs: ["models/members/imported/${key}", "data/oof/members/imported/${key}.parquet"]
  generate:
    cmd: python -m stages.generate
    deps: [data/plan/generate.json, data/prepared/train_texts.parquet, stages/generate.py, foldwise/core,
           foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/data, foldwise/generation,
           foldwise/pipeline/preparation]
    outs: [data/generated]
  corpus:
    cmd: python -m stages.corpus
    deps: [data/plan/corpus.json, data/raw, data/generated, data/prepared/train_texts.parquet,
           data/prepared/test_texts.parquet, stages/corpus.py, foldwise/core, foldwise/tasks, foldwise/backbones,
           foldwise/config, foldwise/data, foldwise/neural, foldwise/pipeline/preparation]
    outs: [data/corpus]
  baseline:
    cmd: python -m stages.baseline
    deps: [data/plan/baseline.json, data/prepared/task.json, data/prepared/train.parquet, stages/baseline.py,
           foldwise/core, foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/members,
           foldwise/pipeline/training]
    outs: [models/members/baseline, data/oof/members/baseline.parquet]
  mlm:
    foreach: ${members}
    do:
      cmd: python -m stages.mlm ${key}
      deps: ["data/plan/mlm/${key}.json", data/corpus/mlm.parquet, stages/mlm.py, foldwise/core, foldwise/tasks,
             foldwise/backbones, foldwise/config, foldwise/neural, foldwise/pipeline/training]
      outs: ["models/mlm/${key}"]
  auxiliary:
    foreach: ${members}
    do:
      cmd: python -m stages.auxiliary ${key}
      deps: ["data/plan/auxiliary/${key}.json", "models/mlm/${key}", data/prepared/task.json,
             data/prepared/auxiliary.parquet, stages/auxiliary.py, foldwise/core, foldwise/tasks, foldwise/backbones,
             foldwise/config, foldwise/neural, foldwise/members, foldwise/pipeline/training]
      outs: ["models/auxiliary/${key}"]
  finetune:
    foreach: ${members}
    do:
      cmd: python -m stages.finetune ${key}
      deps: ["data/plan/finetune/${key}.json", "models/mlm/${key}", "models/auxiliary/${key}", data/prepared/task.json,
             data/prepared/train.parquet, stages/finetune.py, foldwise/core, foldwise/tasks, foldwise/backbones,
             foldwise/config, foldwise/neural, foldwise/members, foldwise/pipeline/training]
      outs: ["models/members/finetune/${key}", "data/oof/members/finetune/${key}.parquet"]
  probe_input:
    foreach: ${probes}
    do:
      cmd: python -m stages.probe_input ${key}
      deps: ["data/plan/probe/${key}.json", models/members/finetune, stages/probe_input.py, foldwise/core,
             foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/members, foldwise/pipeline/training]
      outs: ["models/checksums/${key}.json"]
  probe:
    foreach: ${probes}
    do:
      cmd: python -m stages.probe ${key}
      deps: ["data/plan/probe/${key}.json", "models/checksums/${key}.json", data/prepared/task.json,
             data/prepared/train.parquet, stages/probe.py, foldwise/core, foldwise/tasks, foldwise/backbones,
             foldwise/config, foldwise/neural, foldwise/members, foldwise/pipeline/training]
      outs: ["models/members/probe/${key}", "data/oof/members/probe/${key}.parquet"]
  pseudo_label:
    foreach: ${rounds}
    do:
      cmd: python -m stages.pseudo_label ${key}
      deps: ["data/plan/pseudo_label/${key}.json", "models/members/${item}", models/members/baseline, models/mlm,
             models/auxiliary, data/corpus/external.parquet, data/prepared/task.json, data/prepared/train.parquet,
             stages/pseudo_label.py, foldwise/core, foldwise/tasks, foldwise/backbones, foldwise/config,
             foldwise/neural, foldwise/members, foldwise/pipeline/training]
      outs: ["data/pseudo_labels/${key}.parquet"]
  student:
    matrix: {round: "${rounds}", member: "${students}"}
    cmd: python -m stages.student ${item.round} ${item.member}
    deps: ["data/plan/student/${item.round}/${item.member}.json", "models/mlm/${item.member}",
           "models/auxiliary/${item.member}", "data/pseudo_labels/${item.round}.parquet", data/corpus/external.parquet,
           data/prepared/task.json, data/prepared/train.parquet, stages/student.py, foldwise/core, foldwise/tasks,
           foldwise/backbones, foldwise/config, foldwise/neural, foldwise/members, foldwise/pipeline/training]
    outs: ["models/members/${item.round}/${item.member}", "data/oof/members/${item.round}/${item.member}.parquet"]
  refit:
    foreach: ${members}
    do:
      cmd: python -m stages.refit ${key}
      deps: ["data/plan/refit/${key}.json", "models/mlm/${key}", "models/auxiliary/${key}", data/prepared/task.json,
             data/prepared/train.parquet, stages/refit.py, foldwise/core, foldwise/tasks, foldwise/backbones,
             foldwise/config, foldwise/neural, foldwise/members, foldwise/pipeline/training]
      outs: ["models/all_rows/${key}"]
  blend:
    cmd: python -m stages.blend
    deps: [data/plan/blend.json, data/oof/members, data/prepared/task.json, data/prepared/train.parquet,
           stages/blend.py, foldwise/core, foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/ensemble,
           foldwise/pipeline/ensembling]
    outs: [models/blend.json, data/oof/blend.parquet, data/oof/decided]
  stack:
    cmd: python -m stages.stack
    deps: [data/plan/stack.json, models/blend.json, data/oof/members, data/prepared/train.parquet,
           data/prepared/train_features.parquet, stages/stack.py, foldwise/core, foldwise/tasks, foldwise/backbones,
           foldwise/config, foldwise/ensemble, foldwise/pipeline/ensembling]
    outs: [models/stack.json, data/oof/stack.parquet, data/oof/final.parquet]
  export:
    cmd: python -m stages.export
    deps: [data/plan/export.json, models/blend.json, models/stack.json, models/members, models/all_rows,
           stages/export.py, foldwise/core, foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/neural,
           foldwise/ensemble, foldwise/members, foldwise/inference, foldwise/pipeline/ensembling]
    outs: [models/final, models/refit, models/averaged]
  distill:
    cmd: python -m stages.distill
    deps: [data/plan/distill.json, models/final, data/oof/final.parquet, data/prepared/train.parquet,
           data/corpus/external.parquet, stages/distill.py, foldwise/core, foldwise/tasks, foldwise/backbones,
           foldwise/config, foldwise/data, foldwise/neural, foldwise/ensemble, foldwise/members, foldwise/serving,
           foldwise/inference, foldwise/pipeline/distillation]
    outs: [models/distilled]
  predict:
    cmd: python -m stages.predict
    deps: [models/final, data/prepared/test.parquet, stages/predict.py, foldwise/core, foldwise/tasks,
           foldwise/backbones, foldwise/config, foldwise/data, foldwise/neural, foldwise/ensemble, foldwise/members,
           foldwise/serving, foldwise/inference, foldwise/pipeline/evaluation]
    outs: [data/predictions.csv, data/test]
  evaluate:
    cmd: python -m stages.evaluate
    deps: [data/plan/evaluate.json, data/test, data/prepared/test.parquet, models/blend.json, models/stack.json,
           models/members, models/refit, models/averaged, models/distilled, stages/evaluate.py, foldwise/core,
           foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/data, foldwise/neural, foldwise/ensemble,
           foldwise/members, foldwise/serving, foldwise/inference, foldwise/pipeline/evaluation]
    outs: [data/holdout]
    metrics: [{metrics/scores.json: {cache: false}}]
  report:
    cmd: python -m stages.report
    deps: [data/plan/evaluate.json, data/plan/report.json, metrics/scores.json, models/blend.json, models/stack.json,
           models/mlm, models/members, data/oof, data/holdout, data/prepared/train.parquet, data/prepared/test.parquet,
           stages/report.py, foldwise/core, foldwise/tasks, foldwise/backbones, foldwise/config, foldwise/data,
           foldwise/neural, foldwise/ensemble, foldwise/members, foldwise/report, foldwise/pipeline/ensembling,
           foldwise/pipeline/reporting]
    outs: [metrics/report.html, data/label_issues.csv, {metrics/details.json: {cache: false}},
           {metrics/plots: {cache: false}}]
plots:
  - metrics/plots/scores.csv: {template: bar_horizontal, x: score, y: stage, title: Score after each stage}
  - metrics/plots/validation.csv: {template: validation, x: epoch, y: score, title: Validation score after each epoch}
  - metrics/plots/finetune_loss.csv: {x: progress, y: loss, title: "Fine-tuning loss, mean of members and folds"}
