"""Map a bare language code to its default teacher and corpus."""

TEACHERS = {
    "mt": "MLRS/BERTu",
    "it": "dbmdz/bert-base-italian-cased",
    "en": "google-bert/bert-base-cased",
    "de": "google-bert/bert-base-german-cased",
    # The older bert-base-arabert needs Farasa-segmented text. v02 takes plain text.
    "ar": "aubmindlab/bert-base-arabertv02",
}


def default_corpus(language: str) -> str:
    return f"hf:wikimedia/wikipedia:20231101.{language}"
