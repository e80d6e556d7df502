"""What a new surface or backend builds on. Actum's own surfaces and backends use nothing else."""

from actum.core._answers import Failure, Success, escaped
from actum.core._call import SURFACES, Call, McpRequest, Peer, Surface, current_call
from actum.core._claims import public_fields, stand_in
from actum.core._client import decode_result
from actum.core._content import (
    Audio,
    BinaryResource,
    Content,
    EmbeddedResource,
    Image,
    Message,
    ResourceLink,
    Text,
)
from actum.core._contract import Contract, contract_of, contracts_of, declared_as
from actum.core._declare import Actions, action, contract, prompt, resource, schema_action
from actum.core._defaults import with_defaults
from actum.core._errors import (
    ActionError,
    ContractError,
    ErrorSpec,
    Failed,
    SchemaErrorPolicy,
    SchemaFailure,
    as_declared,
    error_spec,
)
from actum.core._identity import Caller, Identity, caller_of, lasting_claims_of, scopes_of
from actum.core._interceptors import BackendError, Interceptor, translate
from actum.core._invocation import Invocation
from actum.core._lifetime import Lifetime
from actum.core._local import LocalBackend, opened
from actum.core._outcomes import (
    BUILT_IN,
    CallError,
    Cancelled,
    Declined,
    Forbidden,
    InProgress,
    InputRequired,
    Internal,
    InvalidAnswer,
    InvalidInput,
    KeyReused,
    MethodNotAllowed,
    NotFound,
    Overloaded,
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
from actum.core._output import BadResult
from actum.core._path import Backend, CallPath, holding
from actum.core._payload import encode_payload
from actum.core._questions import ANSWER_WITHIN, CONFIRM, Answers, schema_digest_of
from actum.core._reading import Reading
from actum.core._relaying import McpError, relayed_action
from actum.core._repair import LEFT_OUT, MOST_MENDED, mended
from actum.core._resource_guard import check_resource
from actum.core._resources import PerCall
from actum.core._rounds import MOST_ROUNDS, Ask, answer_of, converse, relay
from actum.core._selection import select
from actum.core._service import Service, services_of
from actum.core._spec import ActionSpec, Codec, Fact, JsonCodec, Tool, conform
from actum.core._telemetry import is_observed, observe_mcp_error, trace_headers
from actum.core._threads import threaded
from actum.core._tools import ServedTool, has_object_root, tools_now, tools_of
from actum.core._uris import MAX_URI, most_specific
from actum.core._waiting import drain
from actum.core._written import JsonObject

__all__ = [
    "ANSWER_WITHIN",
    "BUILT_IN",
    "CONFIRM",
    "LEFT_OUT",
    "MAX_URI",
    "MOST_MENDED",
    "MOST_ROUNDS",
    "SURFACES",
    "ActionError",
    "ActionSpec",
    "Actions",
    "Answers",
    "Ask",
    "Audio",
    "Backend",
    "BackendError",
    "BadResult",
    "BinaryResource",
    "Call",
    "CallError",
    "CallPath",
    "Caller",
    "Cancelled",
    "Codec",
    "Content",
    "Contract",
    "ContractError",
    "Declined",
    "EmbeddedResource",
    "ErrorSpec",
    "Fact",
    "Failed",
    "Failure",
    "Forbidden",
    "Identity",
    "Image",
    "InProgress",
    "InputRequired",
    "Interceptor",
    "Internal",
    "InvalidAnswer",
    "InvalidInput",
    "Invocation",
    "JsonCodec",
    "JsonObject",
    "KeyReused",
    "Lifetime",
    "LocalBackend",
    "McpError",
    "McpRequest",
    "Message",
    "MethodNotAllowed",
    "NotFound",
    "Overloaded",
    "Peer",
    "PerCall",
    "Question",
    "Reading",
    "ResourceLink",
    "ResultTooLarge",
    "SchemaErrorPolicy",
    "SchemaFailure",
    "ServedTool",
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
    "answer_of",
    "as_declared",
    "caller_of",
    "check_resource",
    "conform",
    "contract",
    "contract_of",
    "contracts_of",
    "converse",
    "current_call",
    "declared_as",
    "decode_result",
    "drain",
    "encode_payload",
    "error_spec",
    "escaped",
    "has_object_root",
    "holding",
    "is_observed",
    "lasting_claims_of",
    "mended",
    "most_specific",
    "observe_mcp_error",
    "opened",
    "prompt",
    "public_fields",
    "relay",
    "relayed_action",
    "resource",
    "schema_action",
    "schema_digest_of",
    "scopes_of",
    "select",
    "services_of",
    "stand_in",
    "threaded",
    "tools_now",
    "tools_of",
    "trace_headers",
    "translate",
    "with_defaults",
]
