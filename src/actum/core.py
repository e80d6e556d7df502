"""What a new surface or backend builds on. Actum's own surfaces and backends use nothing else."""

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
    ErrorSpec,
    Failed,
    SchemaErrorPolicy,
    SchemaFailure,
    as_declared,
    error_spec,
)
from actum._core.action.outcome import Failure, Success, escaped
from actum._core.action.spec import ActionSpec, Codec, Fact, JsonCodec, Tool, conform
from actum._core.action.uri import MAX_URI, most_specific
from actum._core.call.interceptors import BackendError, Interceptor, translate
from actum._core.call.invocation import Invocation
from actum._core.call.reader import Reading
from actum._core.call.record import CallRecord
from actum._core.call.request import SURFACES, Call, McpRequest, Peer, Surface, current_call
from actum._core.call.telemetry import is_observed, observe_mcp_error, trace_headers
from actum._core.call.uri_check import check_resource
from actum._core.call.wait import drain
from actum._core.caller.claims import public_fields, stand_in
from actum._core.caller.identity import Caller, Identity, caller_of, lasting_claims_of, scopes_of
from actum._core.codec.mend import LEFT_OUT, MOST_MENDED, mended
from actum._core.codec.output.codec import BadResult
from actum._core.codec.payload import encode_payload
from actum._core.codec.raw_json import JsonObject
from actum._core.declare.contract import Contract, contract_of, contracts_of, declared_as
from actum._core.declare.decorators import Actions, action, contract, prompt, resource
from actum._core.declare.from_schema import schema_action
from actum._core.errors import (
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
from actum._core.local.backend import LocalBackend, opened
from actum._core.local.per_call import PerCall
from actum._core.local.threads import threaded
from actum._core.questions.defaults import with_defaults
from actum._core.questions.rounds import MOST_ROUNDS, Ask, answer_of, converse, relay
from actum._core.questions.state import ANSWER_WITHIN, CONFIRM, Answers, schema_digest_of
from actum._core.service.backend import Backend
from actum._core.service.client import decode_result
from actum._core.service.lifetime import Lifetime
from actum._core.service.select import select
from actum._core.service.service import Service, holding, services_of
from actum._core.service.tools import ServedTool, has_object_root, tools_now, tools_of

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
    "CallRecord",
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
