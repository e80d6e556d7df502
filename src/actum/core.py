"""What a new surface or backend builds on, together with all that `actum` exports."""

from typing import TYPE_CHECKING

from actum._core.action.declared_errors import (
    ActionError,
    ContractError,
    Failed,
    SchemaErrorPolicy,
    SchemaFailure,
)
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec, Tool
from actum._core.call.interceptors import translate
from actum._core.call.invocation import Invocation
from actum._core.call.reader import Reading
from actum._core.call.record import CallRecord
from actum._core.call.request import SURFACES, Call, Peer, Surface, current_call
from actum._core.call.resource_changes import resource_changed
from actum._core.caller.identity import Identity
from actum._core.declare.contract import Contract, contract_of
from actum._core.declare.decorators import Actions, action, contract, prompt, resource
from actum._core.declare.from_schema import schema_action
from actum._core.errors import (
    CallError,
    Cancelled,
    Declined,
    Forbidden,
    InProgress,
    InputRequired,
    Internal,
    InvalidInput,
    KeyReused,
    MethodNotAllowed,
    NotFound,
    Overloaded,
    PreconditionFailed,
    Question,
    ResultTooLarge,
    Timeout,
    TooLarge,
    TransportError,
    Unapproved,
    Unauthenticated,
    Unavailable,
    UnsupportedMediaType,
)
from actum._core.files.file import File
from actum._core.local.per_call import PerCall
from actum._core.local.threads import threaded
from actum._core.questions.rounds import converse, relay
from actum._core.questions.state import Answers
from actum._core.service.backend import Backend
from actum._core.service.given import holding, services_of
from actum._core.service.select import select
from actum._core.service.service import Service
from actum._core.service.tools import tools_of

if TYPE_CHECKING:
    from actum._core.action.content import (
        Audio,
        BinaryResource,
        Content,
        EmbeddedResource,
        Image,
        Message,
        ResourceLink,
        Text,
    )
else:
    # The blocks of content are pydantic models, which take long to define, and most programs use none.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'actum.core' has no attribute {name!r}")
        from actum._core.action import content

        return getattr(content, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__all__ = [
    "SURFACES",
    "ActionError",
    "ActionSpec",
    "Actions",
    "Answers",
    "Audio",
    "Backend",
    "BinaryResource",
    "Call",
    "CallError",
    "CallRecord",
    "Cancelled",
    "Content",
    "Contract",
    "ContractError",
    "Declined",
    "EmbeddedResource",
    "Failed",
    "Failure",
    "File",
    "Forbidden",
    "Identity",
    "Image",
    "InProgress",
    "InputRequired",
    "Internal",
    "InvalidInput",
    "Invocation",
    "KeyReused",
    "Message",
    "MethodNotAllowed",
    "NotFound",
    "Overloaded",
    "Peer",
    "PerCall",
    "PreconditionFailed",
    "Question",
    "Reading",
    "ResourceLink",
    "ResultTooLarge",
    "SchemaErrorPolicy",
    "SchemaFailure",
    "Service",
    "Success",
    "Surface",
    "Text",
    "Timeout",
    "TooLarge",
    "Tool",
    "TransportError",
    "Unapproved",
    "Unauthenticated",
    "Unavailable",
    "UnsupportedMediaType",
    "action",
    "contract",
    "contract_of",
    "converse",
    "current_call",
    "holding",
    "prompt",
    "relay",
    "resource",
    "resource_changed",
    "schema_action",
    "select",
    "services_of",
    "threaded",
    "tools_of",
    "translate",
]
