"""Document files for the tests of span tasks."""


def save_documents(directory, spans):
    directory.mkdir(exist_ok=True)
    for name, text in spans.drop_duplicates("essay")[["essay", "whole"]].to_numpy():
        (directory / f"{name}.txt").write_text(text)
