"""What `plan` and `plugins` print."""

import textwrap
from collections import Counter

from pydantic_core import to_jsonable_python

from spinbench.contracts.options import Place, show
from spinbench.contracts.registry import KINDS, Registry
from spinbench.errors import InputError
from spinbench.reporting.formats import WIDTH, aligned
from spinbench.runner.plan import Stage, with_ancestors
from spinbench.runner.session import Session
from spinbench.store.graph import needs_first


def describe_plan(session: Session) -> str:
    evaluations = session.evaluations
    stages, outstanding = with_ancestors(evaluations), set(session.outstanding(check_weights=True))
    sharers = Counter(stage for last in evaluations for stage in with_ancestors([last]))
    certain = _certain(outstanding)

    def state(stage: Stage) -> str:
        if stage in outstanding:
            return "to run" if stage in certain else "if the search gets there"
        return "cached" if session.is_stored(stage) else "not needed"

    body = [[s.title, str(s.epochs or "-"), str(sharers[s]), state(s)] for s in stages]
    cached = sum(line[-1] == "cached" for line in body)
    epochs = sum(stage.epochs for stage in outstanding)
    total = (
        f"{len(evaluations)} rows from {len(stages)} stages: {cached} cached in "
        f"{session.folder.path}, {len(outstanding)} to run, at most {epochs} epochs."
    )
    return "\n".join([*aligned(["stage", "epochs", "rows using it", "state"], body), "", total])


def describe_plugins(registry: Registry) -> str:
    sections = []
    for kind in KINDS:
        lines = [f"{kind}s"]
        for name in registry.names(kind):
            lines.append(f"  {name}  ({', '.join(registry.origins(kind, name))})")
            lines += map(_indented, _details(registry, kind, name))
        sections.append("\n".join(lines))
    for name, problem in registry.broken_hooks.items():
        sections.append(f"hooks\n  {name}\n{_indented(f'unusable: {problem}')}")
    return "\n\n".join(sections)


def _certain(outstanding: set[Stage]) -> set[Stage]:
    """What runs however the searches turn out. A search is sure to need only its first step."""

    def surely_needs(stage: Stage) -> list[Stage]:
        candidates = stage.candidates[:1] if stage.kind == "search" else stage.candidates
        return [*stage.parents.values(), *candidates]

    goals = outstanding - {earlier for stage in outstanding for earlier in stage.earlier}
    return set(needs_first(goals, surely_needs, lambda stage: stage not in outstanding))


def _details(registry: Registry, kind: str, name: str) -> list[str]:
    try:
        plugin = registry.plugin_class(kind, name, Place(""))
    except InputError as error:
        return [f"unusable: {error}"]
    options = []
    for option, field in plugin.model_fields.items():
        if field.is_required():
            options.append(f"{option} (required)")
            continue
        default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
        options.append(f"{option} (optional)" if default is None else f"{option} = {show(default)}")
    lines = (plugin.__doc__ or "").strip().splitlines()[:1]
    if options:
        lines.append(f"options: {', '.join(options)}")
    return lines


def _indented(text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 8)
