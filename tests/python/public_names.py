"""Lists the public Python names. Run it to print the lines of tests/compat/python_names.txt."""

import inspect
import re

import dlspan

MODULES = [dlspan, dlspan.jax, dlspan.torch]
MADE_BY_DLSPAN = {"Buffer", "Function", "Kernel", "Mdspan"}
# Private names, and those that only say how a class is made.
MACHINERY = re.compile(
    r"_[^_].*|__(abstractmethods|annotat\w+|dict|dictoffset|doc|firstlineno|init|match_args|module"
    r"|ne|new|getnewargs|orig_bases|parameters|reduce\w*|setattr|slots|static_attributes"
    r"|vectorcalloffset|weak\w+)__"
)


def public_objects():
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", None if name in MADE_BY_DLSPAN else value
            if not inspect.isclass(value):
                continue
            bases = [base for base in value.__mro__ if base.__module__.startswith("dlspan")]
            for member in sorted({member for base in bases for member in vars(base)}):
                if not MACHINERY.fullmatch(member):
                    # Python itself fixes the signatures of the special methods.
                    special = member.startswith("__") and member != "__dlpack__"
                    found = None if special else getattr(value, member)
                    yield f"{module.__name__}.{name}.{member}", found


def signature_of(value, pinned=None):
    """Without annotations, and without optional parameters that `pinned` can do without."""
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):
        return ""
    kept = []
    for each in reversed(parameters):
        is_new = pinned is not None and not re.search(rf"[( *]{each.name}[=,)]", pinned)
        shifts_others = any(later.kind <= later.VAR_POSITIONAL for later in kept)
        if not is_new or each.default is each.empty or shifts_others:
            kept.insert(0, each.replace(annotation=each.empty))
    return str(inspect.Signature(kept))


if __name__ == "__main__":
    for name, value in public_objects():
        print(name + signature_of(value))
