"""Declare typed actions once; serve them over HTTP, as MCP tools, as an LLM toolkit and as a command line."""

from typing import TYPE_CHECKING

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
    from actum._core.action.declared_errors import (
        ActionError,
        ContractError,
        Failed,
        SchemaErrorPolicy,
        SchemaFailure,
    )
    from actum._core.action.spec import Tool
    from actum._core.call.interceptors import translate
    from actum._core.call.record import CallRecord
    from actum._core.call.request import Call, current_call
    from actum._core.call.resource_changes import resource_changed
    from actum._core.caller.identity import Identity
    from actum._core.declare.decorators import Actions, action, contract, prompt, resource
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
    from actum._core.service.select import select
    from actum._core.service.service import Service
else:
    # The core is imported at the first use of a name, so that the `actum` command can choose the moment.

    def __getattr__(name: str) -> object:
        if name not in __all__ and name != "core":
            raise AttributeError(f"module 'actum' has no attribute {name!r}")
        import actum.core

        if name != "core":
            globals()[name] = getattr(actum.core, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__all__ = [
    "ActionError",
    "Actions",
    "Audio",
    "BinaryResource",
    "Call",
    "CallError",
    "CallRecord",
    "Cancelled",
    "Content",
    "ContractError",
    "Declined",
    "EmbeddedResource",
    "Failed",
    "File",
    "Forbidden",
    "Identity",
    "Image",
    "InProgress",
    "InputRequired",
    "Internal",
    "InvalidInput",
    "KeyReused",
    "Message",
    "MethodNotAllowed",
    "NotFound",
    "Overloaded",
    "PerCall",
    "PreconditionFailed",
    "Question",
    "ResourceLink",
    "ResultTooLarge",
    "SchemaErrorPolicy",
    "SchemaFailure",
    "Service",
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
    "current_call",
    "prompt",
    "resource",
    "resource_changed",
    "select",
    "threaded",
    "translate",
]
