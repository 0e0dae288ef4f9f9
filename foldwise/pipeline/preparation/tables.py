"""The `prepare` stage."""

from foldwise.config.plans import PreparePlan
from foldwise.core.columns import get_stacker_columns, select_member_inputs
from foldwise.core.dataset import Dataset, save_frame
from foldwise.core.paths import ProjectPaths
from foldwise.data.prepare import prepare_data
from foldwise.tasks.kinds import save_task


def prepare_tables(paths: ProjectPaths, plan: PreparePlan) -> None:
    prepared = prepare_data(plan, paths.raw)
    save_task(prepared.task, paths.task)
    # The stacker's features are saved separately, so that a new feature retrains no member.
    train_frame = prepared.train.frame
    feature_columns = get_stacker_columns(train_frame)
    Dataset(train_frame.drop(columns=feature_columns), prepared.train.values).save(paths.train)
    save_frame(train_frame[["id", *feature_columns]], paths.train_features)
    prepared.test.save(paths.test)
    prepared.auxiliary.save(paths.auxiliary)
    save_frame(prepared.texts, paths.train_texts)
    save_frame(select_member_inputs(prepared.test.frame), paths.test_texts)
