"""What to run after a profile."""

from firstseen.model.stores import STORES
from firstseen.profile.commands import Step, Typed, quote
from firstseen.profile.measure import Profile
from firstseen.profile.suggest import Suggestions
from firstseen.settings import format_duration

_SIZING_ONLY = ("name", "grace", "expected_keys", "error_rate")


def next_steps(found: Profile | Suggestions, typed: Typed) -> list[Step]:
    return _after_suggestions(found, typed) if isinstance(found, Suggestions) else _after_figures(found, typed)


def _after_suggestions(found: Suggestions, typed: Typed) -> list[Step]:
    def step(purpose: str, flags: str) -> Step:
        replaced = ("ignore",) * ("--ignore " in flags) + ("format",) * flags.startswith("--format ")
        return typed.step(purpose, "pipe" if typed.files else "profile", flags, (*replaced, *_unused(typed)))

    best, other = found.recommended, found.alternative
    if other:
        same = step("The records do not show whether such a pair is one event. If it is", other.flags)
        return [same, *([step("If it is two events", best.flags)] if best else [])]
    purpose = "Write the records without their duplicates" if typed.files else "Find the window and Redis's size"
    return [step(purpose, best.flags)] if best else []


def _after_figures(found: Profile, typed: Typed) -> list[Step]:
    settings = typed.settings
    if found.conflicts:  # This key may merge different events, so no command that drops records follows from it.
        typed_key = not typed.options.get("--config") and typed.flags.keys() & {"key", "preset"}
        return [typed.step("Look for a better key", "profile", without=("key", "preset"))] if typed_key else []
    if typed.files:
        return [typed.step("Write the records without their duplicates", "pipe", without=_unused(typed))]
    output = (settings.input[0] if settings.input else "{topic}") + ".unique"
    more = [] if settings.output else ["--output", quote(output)]
    # A window that the user chose is only ever widened: a narrower one lets more copies through.
    window_ms = found.recommended.window_ms if found.recommended else found.window_ms
    if "window" in settings.model_fields_set:
        window_ms = max(window_ms, found.window_ms)
    more += ["--window", format_duration(window_ms)]
    return [typed.step("Start the pipeline", "run", " ".join(more), ("window", *_unused(typed)))]


def _unused(typed: Typed) -> tuple[str, ...]:
    if typed.files:
        return _SIZING_ONLY
    return STORES[typed.settings.store].unused_sizes
