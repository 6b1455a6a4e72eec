"""Python 3.15's `lazy import`, for 3.14. copy_source.py turns each into a call of `defer`."""

import ast
import builtins


class Deferred(dict):
    """A module's built-ins. Its functions look here for any name that the module lacks."""

    def __init__(self, module):
        super().__init__(vars(builtins))
        self.module = module
        self.statements = {}

    def __missing__(self, name):
        exec(self.statements[name], self.module)
        return self.module[name]

    def attribute(self, name):
        if name not in self.statements:
            raise AttributeError(name)
        return self[name]


def defer(module, statement):
    if not isinstance(module["__builtins__"], Deferred):
        module["__builtins__"] = Deferred(module)
        module["__getattr__"] = module["__builtins__"].attribute
    for alias in ast.parse(statement).body[0].names:
        name = alias.asname or alias.name.partition(".")[0]
        module["__builtins__"].statements[name] = statement
