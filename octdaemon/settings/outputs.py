"""The settings of what is sent, and to whom."""

import math
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, model_validator
from pydantic_settings import NoDecode

from octdaemon.domain.endpoints import Destination
from octdaemon.domain.errors import ConfigError
from octdaemon.domain.listeners import FhirListener, Hl7Listener, Listener
from octdaemon.domain.peers import Peer
from octdaemon.settings.kinds import Archives, Destinations, Folder, each

OPTIONAL_OUTPUT_SETTINGS = "`key_images`, `key_object_selections` and `rejection_notes`"  # for messages


def _all_or_none(value: object) -> object:
    return {"true": None, "false": ()}.get(str(value).lower(), value)


# A list, or `true` for all of them, which is kept as None, or `false` for none.
SomeDestinations = Annotated[Destinations | None, NoDecode, BeforeValidator(_all_or_none)]


class OutputSettings(BaseModel):
    shadow: bool = False
    destinations: Destinations = ()
    key_images: SomeDestinations = None
    key_object_selections: SomeDestinations = None
    rejection_notes: SomeDestinations = None
    hl7: Annotated[tuple[Hl7Listener, ...], NoDecode, each(Hl7Listener.parse)] = ()
    fhir: Annotated[tuple[FhirListener, ...], NoDecode, each(FhirListener.parse)] = ()
    modality_worklist: Annotated[Peer | None, NoDecode, BeforeValidator(lambda text: Peer.parse(str(text)))] = None
    forward_to: Archives = ()
    commitment_peers: Annotated[tuple[Peer, ...], NoDecode, each(Peer.parse)] = ()
    credentials_file: Folder | None = None

    @model_validator(mode="after")
    def _require_agreeing_outputs(self) -> Self:
        for name in ("key_images", "key_object_selections", "rejection_notes"):
            if strays := [str(each) for each in getattr(self, name) or () if each not in self.destinations]:
                raise ConfigError(f"{name} names {strays[0]}, which is not one of the destinations.")
        names = list(map(str, self.listeners))
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"{twice[0]} is listed twice, with different options. Keep one.")
        if self.shadow and self.forward_to:
            raise ConfigError(
                "shadow delivers nothing, so the originals that forward_to is for would not reach the archive. "
                "Have the devices send to it themselves, and leave forward_to out until you go live."
            )
        return self

    @property
    def listeners(self) -> tuple[Listener, ...]:
        return (*self.hl7, *self.fhir)

    @property
    def finite_backlog_days(self) -> dict[str, float]:
        return {
            str(listener): listener.backlog_days for listener in self.listeners if math.isfinite(listener.backlog_days)
        }

    @property
    def key_image_destinations(self) -> tuple[Destination, ...]:
        return self.destinations if self.key_images is None else self.key_images

    @property
    def rejection_destinations(self) -> tuple[Destination, ...]:
        return self.destinations if self.rejection_notes is None else self.rejection_notes

    @property
    def selection_destinations(self) -> tuple[Destination, ...]:
        return self.destinations if self.key_object_selections is None else self.key_object_selections
