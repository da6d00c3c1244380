"""Running a task: configs, Ray, the training loop, the run directory and the report."""


class RunError(RuntimeError):
    """A run cannot start or continue. The message names the cause, so the command prints no traceback."""
