"""A small run on bundled text. The text was written for it, by a language model."""

from pathlib import Path

from streamdistill.config.settings import Settings

PROMPTS = {
    "en": ("The cat drinks cold [MASK].", "Fish swim in the [MASK].", "My sister [MASK] a book."),
    "de": ("Die Katze mag gute [MASK].", "Die Fische leben im [MASK].", "Meine Schwester [MASK] ein Buch."),
}


def demo_settings(out: Path | None) -> Settings:
    """Return the settings that train a tiny English and German student on the bundled text."""
    return Settings(
        teachers=list(PROMPTS),
        corpus={language: Path(__file__).with_name(f"{language}.txt") for language in PROMPTS},
        student="tiny",
        seq_len=9,  # each sentence has six tokens, so that a row holds exactly one
        batch_size=32,
        steps=150,
        lr=3e-3,
        kd_weight="anneal",  # it is meant to learn these sentences by heart
        dropout=0,
        mask_rate=0.25,
        eval_every=0,
        save_every=0,
        devices=1,
        out=out,
    )
