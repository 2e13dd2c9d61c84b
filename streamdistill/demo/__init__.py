"""A small merge on bundled text. The text was written for it, by a language model."""

from pathlib import Path

from streamdistill.config.settings import Settings

# No bundled text has these sentences.
PROMPTS = {
    "en": ("She opened the [MASK] and went outside.", "We had no money, [MASK] we were happy."),
    "de": ("Ich glaube, [MASK] er morgen kommt.", "Die Schüler fahren mit [MASK] Fahrrad."),
}


def demo_settings(out: Path | None) -> Settings:
    """Return the settings that merge English and German BERT into one BERT-base, in about a minute of steps."""
    return Settings(
        teachers=list(PROMPTS),
        corpus={language: Path(__file__).with_name(f"{language}.txt") for language in PROMPTS},
        validation={language: Path(__file__).with_name(f"{language}-unseen.txt") for language in PROMPTS},
        share={"de": 0.75},
        seq_len=40,
        batch_size=8,
        steps=60,
        init_decay=0,  # it would keep the student at its English weights, for the sake of so little English text
        dropout=0,
        save_every=0,
        compile="off",
        devices=1,
        out=out,
    )
