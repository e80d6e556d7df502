"""Making an `ActionSpec` of a method, of a function, or of JSON Schema."""

import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic.errors import PydanticUserError
from pydantic_core import SchemaError

from actum._core.action.block import is_block
from actum._core.action.declared_errors import (
    ActionError,
    ContractError,
    ErrorSpec,
    SchemaErrorPolicy,
    error_classes,
    error_spec,
)
from actum._core.action.spec import ActionSpec, BytesCodec, Codec, HttpSpec, Kind, Returns
from actum._core.codec import annotations as _annotations
from actum._core.codec.compiler import compile_type
from actum._core.codec.injected import refuse_foreign_content
from actum._core.codec.input.codec import InputCodec
from actum._core.codec.input.unions import AmbiguousUnion
from actum._core.codec.output.codec import OutputCodecs
from actum._core.declare import docstring as _docstring
from actum._core.declare.abilities import read_abilities
from actum._core.declare.options import check_arguments, check_options, read_mcp, read_tool
from actum._core.declare.routing import check_route, read_route
from actum._core.files.declaration import declaring_files, file_parameters, read_files
from actum._core.files.file import File
from actum._core.files.references import FileCodec
from actum._functions import is_generator

P = ParamSpec("P")
T = TypeVar("T")

#: For the results that pydantic doesn't write.
_OWN_CODECS: dict[Returns, Callable[[], Codec]] = {"bytes": BytesCodec, "file": FileCodec}


class Undefined(ContractError):
    """An annotation names something that is not defined, or not yet."""


class Builder:
    """Checks what was declared of one action, and makes its `ActionSpec`. Raises `ContractError`."""

    def __init__(
        self,
        contract: str,
        method: str,
        kind: Kind,
        options: Mapping[str, Any],
        errors: Iterable[type[ActionError]] = (),
        policy: SchemaErrorPolicy | None = None,
        output: str = "json",
        results: OutputCodecs | None = None,
    ) -> None:
        """The last four are what the contract gives to all of its actions."""
        self.contract, self.method, self.kind, self.options = contract, method, kind, options
        self.name = method if options.get("name") is None else options["name"]
        #: What MCP calls it, unless it has a `tool_name`.
        self.listed_as = self.name
        self._errors, self._policy, self._output = errors, policy, output
        self._results = results or OutputCodecs()
        self._names: Mapping[str, Any] = {}
        self._spec: ActionSpec | None = None
        #: The type variables that its parameters leave open.
        self.open_types: set[object] = set()
        self._checked(check_options, kind, self.name)

    def read(
        self, function: Any, names: Mapping[str, Any], types: Mapping[Any, Any], *, has_self: bool
    ) -> None:
        """`names` are the local names that annotations may use, and `types` what their type variables stand for."""
        if has_self and not inspect.isfunction(function):
            raise self._error("an action can't be static or a class method. Make it an ordinary method")
        self._function, self._names, self._types, self._has_self = function, names, types, has_self

    def spec(self) -> ActionSpec:
        if self._spec is None:
            function = inspect.unwrap(getattr(self._function, "func", self._function))
            parameters, result, item = self._typed(getattr(function, "__globals__", {}))
            description, described = self._describe(
                getattr(self._function, "func", self._function).__doc__, parameters
            )
            noted = {each.name: text for each in parameters if (text := _annotations.note(each.annotation))}
            codecs = self._codecs(parameters, result, item, {**noted, **described})
            self._spec = self.checked(ActionSpec(**self.common(description, codecs["returns"]), **codecs))
        return self._spec

    def checked(self, spec: ActionSpec) -> ActionSpec:
        """The spec, once it has passed the checks that need all of it."""
        self._checked(check_arguments, spec)
        self._checked(lambda _: check_route(spec))
        return spec

    def common(self, description: str, returns: Returns = "json") -> dict[str, Any]:
        """The fields that don't depend on where the input and the result are declared."""
        where, policy = f"{self.contract}.{self.name}", self._policy
        options = self.options
        errors = self._by_code([*error_classes(where, self.options.get("errors", ())), *self._errors])
        policy_errors = self._by_code(error_classes(where, policy.errors if policy else ()))
        self._by_code([each.cls for each in (*errors.values(), *policy_errors.values())])
        tool = self._checked(read_tool, self.kind, self.listed_as, description, returns, self._output)
        http = HttpSpec(policy=policy, policy_errors=policy_errors, route=self._checked(read_route))
        return {
            "version": options.get("version", 1),
            "scopes": tuple(dict.fromkeys(options.get("scopes", ()))),
            "timeout": options.get("timeout"),
            "cancellable": options.get("cancellable", True),
            "tags": frozenset(options.get("tags", ())),
            "contract": self.contract,
            "name": self.name,
            "method": self.method,
            "description": description,
            "errors": errors,
            "http": http if options.get("http", True) else None,
            "mcp": self._checked(read_mcp, self.kind, tool, returns),
            "read_only": tool.read_only if tool else self.options.get("read_only") is True,
            "idempotent": tool.idempotent if tool else self.options.get("idempotent") is True,
        }

    def abilities(self, parameters: Mapping[str, Any], *, is_stream: bool = False) -> dict[str, Any]:
        return self._checked(read_abilities, self.kind, parameters, is_stream=is_stream)

    def _checked(
        self, read: Callable[Concatenate[Mapping[str, Any], P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            return read(self.options, *args, **kwargs)
        except ValueError as error:
            raise self._error(str(error)) from None

    def _describe(
        self, docstring: str | None, parameters: list[inspect.Parameter]
    ) -> tuple[str, Mapping[str, str]]:
        given = self.options.get("description")
        description, described = _docstring.split(docstring, _docstring.names_of(parameters))
        if not (description := description if given is None else given).strip():
            what = "method" if self._has_self else "function"
            raise self._error(
                f"the {what} has no docstring. Write one, or give description=: a model reads it"
            )
        return description, described

    def _error(self, problem: str, cls: type[ContractError] = ContractError) -> ContractError:
        return cls(f"{self.contract}.{self.name}: {problem}.")

    def _read_signature(self, function: Any) -> tuple[list[inspect.Parameter], Any]:
        """The parameters after `self`, and the result's annotation."""
        signature = _annotations.signature(function)
        # A partial's keywords are its author's own choice, and no caller's.
        declared = [
            each
            for each in signature.parameters.values()
            if each.name not in getattr(function, "keywords", ())
        ]
        if self._has_self:
            first = declared.pop(0) if declared else None
            if first is None or (first.name != "self" and first.annotation is not first.empty):
                raise self._error("the method has no `self`. Add it as the first parameter")
        for each in declared:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise self._error(
                    f"the parameter {each} takes any arguments. Name each, or take a list or a dict"
                )
            if each.annotation is each.empty:
                raise self._error(f"the parameter {each.name} has no annotation. Give it a type")
            if each.kind is each.POSITIONAL_ONLY and len(declared) > 1:
                raise self._error(
                    f"the positional-only parameter {each.name} would be the whole input, "
                    "but there are others. Remove the `/`, or move them into its type"
                )
        if signature.return_annotation is signature.empty:
            raise self._error("the result has no annotation. Give it a type, or `-> None`")
        return declared, signature.return_annotation

    def _typed(self, scope: dict[str, Any]) -> tuple[list[inspect.Parameter], Any, Any]:
        """The parameters, the result, and a stream's item or else `...`, with their annotations resolved."""
        declared, returned = self._read_signature(self._function)
        parameters = []
        for each in declared:
            annotation = self._type(f"the parameter {each.name}", each.annotation, scope)
            self.open_types.update(_annotations.type_variables(annotation))
            parameters.append(each.replace(annotation=annotation))
        yields = is_generator(self._function)
        item = _annotations.streamed(self._hint("the result", returned, scope), is_generator=yields)
        if item is not ...:
            return parameters, GenericAlias(list, item := self._type("an item", item, scope)), item
        if yields:
            raise self._error("a generator gives a stream. Return a list, or annotate it AsyncIterator[Item]")
        return parameters, self._type("the result", returned, scope), ...

    def _codecs(
        self, parameters: list[inspect.Parameter], result: Any, item: Any, described: Mapping[str, str]
    ) -> dict[str, Any]:
        files = file_parameters(parameters)
        others = [each for each in parameters if each.name not in files]
        if files:  # Compiled together with the files, another type could have a `File` inside it.
            self._compile_each(others)
        try:
            with self._compiling("the input"), declaring_files(files):
                given = InputCodec(parameters, described)
        except ContractError as error:
            if isinstance(error.__cause__, ContractError):
                raise
            self._compile_each(others)  # Find the one to blame.
            raise
        returns = self._returns(_annotations.members(result))
        with self._compiling("the result"):
            output = _OWN_CODECS[returns]() if returns in _OWN_CODECS else self._results.of(result)
        keys = list(given.schema.get("properties", ()))
        return {
            "input": given,
            "output": output,
            "returns": returns,
            "parameters": given.names,
            "whole": given.whole,
            "item": None if item is ... else self._results.of(item),
            **self.abilities({each.name: each.annotation for each in parameters}, is_stream=item is not ...),
            **self._checked(read_files, self.kind, files, keys, gives_file=returns == "file"),
        }

    def _compile_each(self, parameters: list[inspect.Parameter]) -> None:
        for each in parameters:
            with self._compiling(f"the parameter {each.name}"):
                compile_type(each.annotation, "validation")

    def _returns(self, types: list[Any]) -> Returns:
        if types == [File]:
            return "file"
        items = [item for each in types for item in _annotations.items(each)]
        for each in (*types, *items):
            with self._compiling("the result"):
                refuse_foreign_content(each)
        if self.kind == "prompt":
            from actum._core.action.content import Message

            is_listed = all(each is str or _annotations.items(each) for each in types)
            if not (is_listed and all(each is Message for each in items)):
                raise self._error("a prompt returns str or list[Message]. Change the result's type")
        if self.kind == "resource" and bytes in types:
            if len(types) > 1:
                raise self._error(
                    "bytes can't be told from the other types that it returns. Return only bytes"
                )
            return "bytes"
        if self.kind == "resource" and any(map(is_block, [*types, *items])):
            raise self._error(
                "a resource can't return content blocks. Return str or bytes, and give mime_type="
            )
        if all(each is str for each in types):
            return "text"
        if len(types) == 1 and typing.get_origin(types[0]) is list and items and all(map(is_block, items)):
            return "blocks"
        parts = [each for each in types if each is not type(None) and not _annotations.items(each)] + items
        is_content = parts and all(each is str or is_block(each) for each in parts)
        return "content" if is_content and (not items or any(map(is_block, items))) else "json"

    def _hint(self, what: str, annotation: Any, scope: dict[str, Any]) -> Any:
        if type(annotation) is type:  # A plain class holds no name to resolve.
            return annotation
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        with self._compiling(what):
            return typing.get_type_hints(holder, scope, dict(self._names), include_extras=True)["it"]

    def _type(self, what: str, annotation: Any, scope: dict[str, Any]) -> Any:
        resolved = self._hint(what, annotation, scope)
        if _annotations.is_lazy(resolved):
            raise self._error(
                f"the type of {what} is read lazily, so it can't be checked whole. Use list or Sequence"
            )
        return _annotations.substituted(resolved, self._types)

    def _by_code(self, classes: list[type[ActionError]]) -> dict[str, ErrorSpec]:
        specs: dict[str, ErrorSpec] = {}
        for cls in classes:
            with self._compiling(f"a field of {cls.__name__}"):
                spec = error_spec(cls, self._names)
            if specs.setdefault(spec.code, spec) is not spec:
                raise self._error(f"two of its errors have the code {spec.code}. Rename one of the classes")
        return specs

    @contextmanager
    def _compiling(self, what: str) -> Iterator[None]:
        try:
            yield
        except ContractError as error:
            raise self._error(str(error)) from error
        except AmbiguousUnion as error:
            raise self._error(
                f"the type of {what} has a recursive union in which {error} can't be told apart without "
                "reading all that they hold, which takes exponential time. Make each a model with its own "
                "Literal tag, such as kind: Literal['folder'], or give the union a Discriminator"
            ) from error
        except NameError as error:
            raise self._error(
                f"the type of {what} uses {error.name!r}, which is not defined. "
                "Define or import it in the module, outside `if TYPE_CHECKING`",
                Undefined,
            ) from error
        except SchemaError as error:
            detail = str(error).rpartition("\n")[2].strip().removeprefix("error: ").rstrip(".")
            raise self._error(
                f"the type of {what} has a constraint that pydantic refuses ({detail}). "
                "Change it, or check the value in a validator"
            ) from error
        except (PydanticUserError, TypeError) as error:
            detail = str(error).partition("\n")[0].partition(" Set `arbitrary")[0].rstrip(".")
            raise self._error(
                f"the type of {what} has no JSON form ({detail}). "
                "Use a pydantic model, a dataclass or a JSON type"
            ) from error
