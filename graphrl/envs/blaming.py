"""Saying which environment gave a bad value, and recognising the old Gym interface."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphrl.envs.layers import AnyEnv, name_of
from graphrl.errors import DataError

_OLD_GYM = (
    "{} has the old Gym interface. In Gymnasium's, reset(seed=, options=) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)
# Any wrapper may be the first to stumble, so Python's own words are all there is to go by.
_OLD_GYM_SIGNS = ("(expected 5, got 4)", "got an unexpected keyword argument 'seed'")


class BadValueError(DataError):
    """One environment of a group gave a value that does not fit."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


def blame(
    error: DataError,
    envs: Sequence[AnyEnv],
    encode_row: Callable[[int], object],
    when: str = "",
    first_row: int = 0,
) -> DataError:
    """The error of the first row that cannot be encoded by itself."""
    for row, env in enumerate(envs, first_row):
        try:
            encode_row(row - first_row)
        except DataError as own:
            return BadValueError(f"environment {row} ({name_of(env)}): {when}{own}", row)
    return error


def refuse_old_gym(env: AnyEnv, error: Exception) -> None:
    """Raise a clear error in place of this one, if the old interface has caused it."""
    if any(sign in str(error) for sign in _OLD_GYM_SIGNS):
        raise DataError(_OLD_GYM.format(name_of(env))) from error


def checked_reset(env: AnyEnv, seed: int | None) -> tuple[Any, Any]:
    """The first observation and its info."""
    try:
        start = env.reset(seed=seed)
    except TypeError as error:
        refuse_old_gym(env, error)
        raise
    if not (isinstance(start, tuple | list) and len(start) == 2 and _is_info(start[1])):
        raise DataError(_OLD_GYM.format(name_of(env)))
    return start[0], start[1]


def _is_info(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_info, value))
    return value is None or isinstance(value, dict | Mapping)
