"""Taking the secrets that are written out in an entry, and leaving `${secret:NAME}` in their place.

As little as possible is taken, because an approval doesn't cover what a reference stands for. Of a database's
URL, for one, only the password goes, and the host stays in the entry.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from actum.gateway._config.covered_values import REFERENCE
from actum.gateway._config.kept_secrets import secrets_named_in
from actum.gateway._config.secrets.places import Place, places_in_arguments, places_in_text, places_in_value


class Separated(NamedTuple):
    entry: dict[str, Any]
    #: The values, by the names that the entry now has for them.
    secrets: dict[str, str]
    #: The names of what seems secret but had to stay, as it is mixed with a reference.
    left: list[str]


def separate_secrets(entry: Mapping[str, Any]) -> Separated:
    """`entry` is as `init` and `add` write it. It means the same afterwards, once its secrets are kept."""
    result = Separated(dict(entry), {}, [])
    named_already = secrets_named_in(_values(entry))

    def reference_to(value: str, label: str) -> str:
        name = stem = re.sub(r"\W+", "_", label, flags=re.A).strip("_").upper()[:80] or "SECRET"
        number = 1
        while name in named_already or result.secrets.setdefault(name, value) != value:
            number += 1
            name = f"{stem}_{number}"
        return f"${{secret:{name}}}"

    def without(text: str, places: list[Place]) -> str:
        references = list(REFERENCE.finditer(text))
        pieces, end = [], 0
        for place in sorted(places, key=lambda each: (each.start, -each.end)):
            if place.start < end:
                continue
            touched = [each for each in references if each.start() < place.end and place.start < each.end()]
            if any(each[1] is not None or each.start() < place.start for each in touched):
                if any(each[1] and each[1].partition(":-")[2] for each in touched):
                    result.left.append(place.label)
            elif text[: place.start].endswith("$"):  # It would turn the reference into a plain ${.
                result.left.append(place.label)
            else:
                value = text[place.start : place.end].replace("$${", "${")
                pieces += [text[end : place.start], reference_to(value, place.label)]
                end = place.end
        return "".join(pieces) + text[end:]

    for key in ("env", "headers"):
        if key in entry:
            result.entry[key] = {
                name: without(value, places_in_value(name, value)) for name, value in entry[key].items()
            }
    if isinstance(secret := entry.get("oauth", {}).get("client_secret"), str):
        kept = without(secret, [Place(0, len(secret), "client_secret")])
        result.entry["oauth"] = {**entry["oauth"], "client_secret": kept}
    if "args" in entry:
        places = places_in_arguments(entry.get("command", ""), entry["args"])
        result.entry["args"] = list(map(without, entry["args"], places))
    if "url" in entry:
        result.entry["url"] = without(entry["url"], places_in_text(entry["url"]))
    if " " in entry.get("command", ""):  # A whole command line, written in place of the program.
        result.entry["command"] = without(entry["command"], places_in_text(entry["command"]))
    return result


def _values(entry: Mapping[str, Any]) -> list[str]:
    tables = [*entry.get("env", {}).values(), *entry.get("headers", {}).values()]
    return [
        entry.get("command", ""),
        entry.get("url", ""),
        entry.get("oauth", {}).get("client_secret", ""),
        *entry.get("args", ()),
        *tables,
    ]
