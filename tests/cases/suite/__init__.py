"""The cases. Each public function in these modules is one, and runs in an empty working directory."""

import inspect

from . import editing, folders, quantizing, resources, texts, vocabulary, weights

CASES = [
    member
    for module in (folders, weights, vocabulary, quantizing, texts, editing, resources)
    for name, member in vars(module).items()
    if inspect.isfunction(member) and member.__module__ == module.__name__ and not name.startswith("_")
]
