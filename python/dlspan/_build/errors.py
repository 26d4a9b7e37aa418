"""How a build tells of trouble."""


class CompileError(RuntimeError):
    """The compiler is missing, or it failed. The message holds its output."""


class CompileWarning(UserWarning):
    """What the compiler printed while it built a library."""
