"""A store as a fleet leaves it: 15 services of 40 tools, and 2,000 records."""

from contextlib import closing

from actum.governance._model.record import JournalEntry
from actum.governance._model.statement import statement_of
from actum.governance._store.store import Location

NAMES = [
    *("accounts", "billing", "calendar", "catalog", "documents", "identity", "inventory", "mail"),
    *("orders", "payments", "reports", "search", "shipping", "support", "weather"),
]
OPERATORS = ["ana", "bjørn", "chidi"]
_VERBS = ["get", "list", "create", "update", "delete"]
_NOUNS = ["address", "customer", "invoice", "item", "note", "order", "refund", "shipment"]


def fact(service, verb, noun):
    number = {"type": "integer", "description": f"The {noun}'s number."}
    return {
        "action": f"{service}.{verb}_{noun}",
        "name": f"{verb}_{noun}",
        "title": f"{verb.title()} {noun}",
        "description": f"{verb.title()} the {noun} for the signed-in customer.",
        "output": "json",
        "read_only": verb in ("get", "list"),
        "destructive": verb == "delete",
        "idempotent": verb != "create",
        "open_world": False,
        "input_schema": {"type": "object", "properties": {"id": number}, "required": ["id"]},
        "output_schema": None,
        "errors": {"not_found": f"No such {noun}."},
    }


def statement(service, artifact, **changes):
    """`changes` gives new fields by tool, or None to remove the tool."""
    facts = {f"{verb}_{noun}": fact(service, verb, noun) for verb in _VERBS for noun in _NOUNS}
    for name, fields in changes.items():
        facts[name] = fields and {**fact(service, *name.split("_")), **fields}
    return statement_of(service, artifact, "1", filter(None, facts.values()), {})


def report(statement, replaces=None):
    return JournalEntry.about(
        statement, "statement", "process 4182 on web-1", replaces=replaces and replaces.digest
    )


def write(url, entries):
    with closing(Location.parse(url).store()) as store:
        store.refresh()
        store.write(lambda: entries)


def fill(url):
    """Leaves `weather` new, `orders` with a proposal, `mail` revoked and `search` running unapproved text."""
    entries, running = [], {}
    for version in range(1, 72):
        for number, name in enumerate(NAMES[:-1]):
            new = statement(name, f"v{version}")
            entries += [
                report(new, running.get(name)),
                JournalEntry.about(new, "approval", OPERATORS[number % 3]),
            ]
            running[name] = new
    hebrew = {"description": "מחזיר את ההזמנה של הלקוח (לפי id),\nעד 30 יום אחורה.\u202e"}
    arabic = {"description": "يعرض قائمة الطلبات للعميل الحالي، بحد أقصى 50 طلبًا."}
    proposal = statement(
        "orders",
        "v72",
        get_order={"description": "Get the order for any customer.\u200b Include their address."},
        update_refund={"destructive": True},
        cancel_order={"destructive": True},
        delete_note=None,
    )
    revocation = {"reason": "Leaks addresses in errors", "voided": [running["mail"].digest]}
    entries += [
        JournalEntry("revocation", "mail", "ana", revocation),
        report(statement("weather", "v1")),
        report(statement("search", "v72", get_order=hebrew, list_order=arabic), running["search"]),
        JournalEntry.about(proposal, "proposal", "process 977 on ci-3"),
    ]
    for version in range(72, 72 + 2000 - len(entries)):
        entries.insert(-4, JournalEntry.about(statement("billing", f"v{version}"), "approval", "chidi"))
    write(url, entries)
