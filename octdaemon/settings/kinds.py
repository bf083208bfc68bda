"""The kinds of value that settings take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from octdaemon.domain.endpoints import Destination, Pacs, parse_destination, parse_pacs
from octdaemon.domain.peers import AllowedSender


def each(parse: Callable[[str], object]) -> BeforeValidator:
    """A list of strings, or one string with commas as a variable holds it; repeats count once."""

    def parse_all(value: object) -> tuple[object, ...]:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(dict.fromkeys(parse(str(item)) for item in items if str(item).strip()))

    return BeforeValidator(parse_all)


def absolute(path: str | Path) -> Path:
    if not str(path).strip():  # which would be the working directory
        raise ValueError("it is empty. Give a path, or leave the setting out")
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"there is no home folder for {path}") from None


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # true would count as 1
        raise ValueError("it takes a number, not true or false")
    return value


ANY_CASE = BeforeValidator(lambda text: str(text).strip().lower())
NUMBER = BeforeValidator(_not_a_switch)

Folder = Annotated[Path, BeforeValidator(lambda path: absolute(path) if isinstance(path, str | Path) else path)]
Port = Annotated[int, Field(gt=0, lt=65536), NUMBER]
Senders = Annotated[tuple[AllowedSender, ...], NoDecode, each(AllowedSender.parse)]
Destinations = Annotated[tuple[Destination, ...], NoDecode, each(parse_destination)]
Archives = Annotated[tuple[Pacs, ...], NoDecode, each(parse_pacs)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), NUMBER]
