"""λ and the learning rate at a step, counted from 1."""

from streamdistill.engine.spec import RunSpec


def kd_weight(spec: RunSpec, language: str, step: int) -> float:
    weight = spec.method.languages[language].kd_weight
    return 1 - (step - 1) / max(spec.settings.steps - 1, 1) if weight == "anneal" else weight


def lr_factor(spec: RunSpec, step: int) -> float:
    """Return the share of the peak rate. Zero lies just before the first step and just after the last."""
    settings, peak = spec.settings, max(spec.settings.warmup_steps, 1)
    if step <= peak:
        return step / peak
    return 1.0 if settings.lr_decay == "none" else (settings.steps + 1 - step) / (settings.steps + 1 - peak)
