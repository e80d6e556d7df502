"""The specimen's actions again, as the plain functions of an `Actions`."""

from actum import Actions
from actum.core import contract_of

if __package__:
    from .specimen import Specimen
else:  # In a worker.
    from specimen import Specimen

functions, instance = Actions("specimen"), Specimen()
for name, method in contract_of(Specimen).source.members.items():
    kind, options = method.__actum_action__.kind, dict(method.__actum_action__.options)
    add = {"tool": functions.action, "prompt": functions.prompt, "resource": functions.resource}[kind]
    add(*[options.pop("uri")] if kind == "resource" else [], **options)(getattr(instance, name))
