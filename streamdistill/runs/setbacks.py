"""Telling from a run's validations that a language has got worse, or is behind its teacher."""

from collections.abc import Mapping

Scores = Mapping[str, float]

_ABOVE_BEST, _ABOVE_TEACHER = 0.05, 0.1  # nats; a teacher is scored on other tokens, so it compares less exactly


def setbacks(validations: Mapping[int, Mapping[str, Scores]]) -> dict[tuple[str, str], str]:
    """Describe what is amiss at the last of these steps, by language and by what it is compared with."""
    found, last = {}, max(validations, default=0)
    for language, scores in validations.get(last, {}).items():
        losses = {
            f"at step {step:,}": by_language[language]["loss"]
            for step, by_language in validations.items()
            if language in by_language
        } | ({"at the start": scores["start_loss"]} if "start_loss" in scores else {})
        loss, when = scores["loss"], min(losses, key=losses.__getitem__)
        opening = f"{language}: the validation loss at step {last:,}, {loss:.2f}, is"
        if (rise := loss - losses[when]) > _ABOVE_BEST:
            found[language, "best"] = f"{opening} {rise:.2f} above its best, {when}"
        if (gap := loss - scores.get("teacher_loss", loss)) > _ABOVE_TEACHER:
            found[language, "teacher"] = f"{opening} {gap:.2f} above its teacher's"
    return found


def new_setbacks(validations: Mapping[int, Mapping[str, Scores]], steps: int) -> list[str]:
    """Return those that the validation before the last did not have, or at the run's last step all of them."""
    last = max(validations)
    known = {} if last == steps else setbacks({step: scores for step, scores in validations.items() if step < last})
    return [message for kind, message in setbacks(validations).items() if kind not in known]
