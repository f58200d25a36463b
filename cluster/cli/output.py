"""Result output and options that commands share."""

import contextlib
import functools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from ...core.user_code.trust import consent_to_code


@dataclass(frozen=True)
class Result:
    data: dict[str, Any]  # printed with --json
    text: str  # printed without it
    exit_code: int = 0


trust_code_option = click.option(
    "--trust-code",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.with_resource(consent_to_code(value)),
    help="Run the code stored in a model or bundle that none of your own runs wrote.",
)


def _parse_numbers(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    """The option's metavar has one comma-separated name for each number."""
    if text is None:
        return None
    count = len(str(option.metavar).split(","))
    with contextlib.suppress(ValueError):
        numbers = tuple(map(float, text.strip(" ()[]").split(",")))
        if len(numbers) == count and all(map(math.isfinite, numbers)):
            return numbers
    raise click.BadParameter(f"expected {count} comma-separated numbers as {option.metavar}, got {text!r}")


def make_numbers_option(name: str, metavar: str, **options: Any) -> Callable[..., Any]:
    return click.option(name, callback=_parse_numbers, metavar=metavar, **options)


def add_json_option(command: Callable[..., Result]) -> Callable[..., int]:
    """Add `--json` to a command that returns a `Result`. All other output is redirected to standard error."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(command)
    def run_command(*args: Any, as_json: bool, **kwargs: Any) -> int:
        with _redirect_stdout_to_stderr():
            result = command(*args, **kwargs)
        click.echo(json.dumps(_replace_nan_with_null(result.data)) if as_json else result.text)
        return result.exit_code

    return run_command


def _replace_nan_with_null(data: dict[str, Any]) -> Any:
    return json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)


@contextlib.contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor too, so that native libraries and child processes are included."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
