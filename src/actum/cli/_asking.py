"""A command's answers: from `--yes` and `--answer`, or else from a person at the terminal."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import click
from pydantic_core import from_json

from actum import InputRequired, Question
from actum._core.action.outcome import Success
from actum._core.action.spec import ActionSpec
from actum._core.questions.rounds import MOST_ROUNDS, answer_of
from actum._core.questions.state import CONFIRM, Answers
from actum._core.schema.walk import Schema
from actum._os.terminal import visible

_YES, _ANSWER = "actum_yes", "actum_answer"
_TYPES = {"integer": int, "number": float, "boolean": bool}


def options_of(action: ActionSpec) -> list[click.Parameter]:
    """Only an action that asks has them, so that another's fields may be named `yes` or `answer`."""
    yes = click.Option(["--yes", _YES], is_flag=True, help="Confirm without being asked.")
    options: list[click.Parameter] = [yes] if action.confirm else []
    if action.may_ask:
        options.append(answer_option())
    return options


def answer_option() -> click.Option:
    return click.Option(
        ["--answer", _ANSWER],
        metavar="KEY=JSON",
        multiple=True,
        callback=_read,
        help="Answer the question KEY: its fields as an object, true, or null to decline. Repeatable.",
    )


def taken_from(values: dict[str, Any]) -> dict[str, Any]:
    """The answers that the options gave, by key. They are removed from `values`."""
    answers: dict[str, Any] = values.pop(_ANSWER, {})
    if values.pop(_YES, False) and answers.setdefault(CONFIRM, True) is not True:
        raise click.UsageError(f"{CONFIRM} is answered twice. Leave out --yes, or its --answer.")
    return answers


def _read(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for each in given:
        key, _, text = each.partition("=")
        if key in answers:
            raise click.BadParameter(f"{visible(key)} is answered twice. Give one answer for each key.")
        try:
            answer_of(answers.setdefault(key, from_json(text.encode(), allow_inf_nan=False)))
        except (TypeError, ValueError):
            raise click.BadParameter(
                """Give KEY=JSON, as in address='{"city": "Oslo"}' or sure=true."""
            ) from None
    return answers


def answered(run: Callable[[Answers | None], Success], known: dict[str, Any]) -> Success:
    """The service is closed between rounds, so Ctrl-C at a prompt has nothing to clean up."""
    answers, unused = None, known.keys() - {CONFIRM}
    for _ in range(MOST_ROUNDS):
        try:
            return run(answers)
        except InputRequired as asked:
            unused -= asked.questions.keys()
            if unanswered := asked.questions.keys() - known.keys():
                for key in sorted(unused):  # It may be meant for a later round, or be mistyped.
                    note = f"--answer {key} fits no question so far. Still open: {', '.join(sorted(unanswered))}."
                    click.echo(visible(note), err=True)
                if not (sys.stdin.isatty() and sys.stderr.isatty()):
                    raise
            said = {
                key: known[key] if key in known else _prompt(each) for key, each in asked.questions.items()
            }
            answers = Answers({key: answer_of(each) for key, each in said.items()}, asked.state)
    return run(answers)


def _prompt(question: Question) -> dict[str, Any] | bool:
    message = "\n".join(map(visible, question.message.split("\n")))
    if question.url is not None:
        message += f"\n{visible(question.url)}"
    fields, required = question.schema.get("properties"), question.schema.get("required", ())
    try:
        if not fields:
            return click.confirm(message, err=True)
        click.echo(message, err=True)
        typed = {name: _field(name, each, name in required) for name, each in fields.items()}
    except click.Abort:
        raise KeyboardInterrupt from None
    return {name: value for name, value in typed.items() if value is not None}


def _field(name: str, field: Schema, is_required: bool) -> Any:
    """None is a field that was left blank."""
    is_list = field.get("type") == "array"
    one: Any = field.get("items", {}) if is_list else field
    choices = one.get("enum") or [each["const"] for each in one.get("oneOf") or one.get("anyOf") or ()]
    kind = click.Choice(choices) if choices else click.types.convert_type(_TYPES.get(one.get("type"), str))

    def convert(text: str) -> Any:
        if text == "":
            return None
        return [kind(each.strip()) for each in text.split(",")] if is_list else kind(text)

    label = field.get("title") or name
    if field.get("description"):
        label += f" ({field['description']})"
    if choices:
        label += f" ({', '.join(map(str, choices))}{'; any, with commas' * is_list})"
    if "default" in field:
        label += f" [{field['default']}]"
    default = None if is_required else ""
    return click.prompt(f"  {visible(label)}", default, value_proc=convert, show_default=False, err=True)
