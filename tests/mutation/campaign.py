"""Many trials. A format is a module `<format>_files` whose `mutant(seed)` gives a description and a file's bytes."""

import importlib

from tests.mutation.trial import attempt, warm_up

WARM_UP_FILES = 24


def files_of(format_name):
    return importlib.import_module(f"tests.mutation.{format_name}_files")


def trials(format_name, seeds):
    """The seed, description and outcome of each mutant."""
    mutant = files_of(format_name).mutant
    warm_up(mutant(seed)[1] for seed in seeds[:WARM_UP_FILES])
    for seed in seeds:
        description, data = mutant(seed)
        yield seed, description, attempt(data)
