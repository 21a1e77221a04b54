"""The docstrings under fields. Python does not keep them, so they are read from the source.

pydantic can do this as each class is made, but that would take a third of the time of an import.
"""

import ast
import functools
import inspect
import itertools

from pydantic import BaseModel


def field_descriptions(kind: type[BaseModel]) -> dict[str, str]:
    """The description of each field that has one, from the class that declared the field last."""
    found = {}
    for name, field in kind.model_fields.items():
        owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
        if description := field.description or _own_docstrings(owner).get(name):
            found[name] = description
    return found


@functools.cache
def _own_docstrings(kind: type) -> dict[str, str]:
    try:
        source = inspect.getsource(kind)
    except (OSError, TypeError):  # It was not made from a file.
        return {}
    block = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    definition = next(node for node in ast.walk(block) if isinstance(node, ast.ClassDef))
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
