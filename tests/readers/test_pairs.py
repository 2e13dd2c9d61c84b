"""Parallel text as people save it gives the same pairs as two clean files, or a message that names the cause."""

import csv
import gzip
import io
import json

import datasets
import pytest

from streamdistill import UserError
from streamdistill.readers.common import Reading
from streamdistill.readers.pairs.sources import find_pair_parts
from tests.readers.files import json_lines, parquet, write

PAIRS = [
    ("Il-kelb qed jorqod fil-ġnien.", "The dog is sleeping in the garden."),
    ('"Ejja," qalet, "issa".', '"Come," she said, "now".'),
    ('"Fetaħ il-bieb u telaq', 'He opened the door and left"'),
    ("Ħut & ċips <jiswew> 5,50; veru?", "Fish & chips <cost> 5.50; really?"),
    ("NA", "null"),
    ("L-ilma hu nadif ħafna llum.", "The water is very clean today."),
]
RECORDS = [{"id": number, "translation": {"en": en, "de": "x", "mt": mt}} for number, (mt, en) in enumerate(PAIRS)]


def read(source, languages=("mt", "en"), **options):
    parts = find_pair_parts(str(source), languages, Reading(**options))
    return [(first.strip(), second.strip()) for part in parts for (first, second), _ in part.read()]


def joined(rows, separator="\t", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def spreadsheet(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def tmx(languages=("mt", "en"), attribute="xml:lang", prolog="", wrap="{}"):
    def variant(language, text):
        text = wrap.format(text.replace("&", "&amp;").replace("<", "&lt;"))
        return f'<tuv {attribute}="{language}"><note>draft</note><seg>{text}</seg></tuv>\n'

    units = "".join(f"<tu>{variant(languages[1], en)}{variant(languages[0], mt)}</tu>\n" for mt, en in PAIRS)
    return f'{prolog}<tmx version="1.4">\n<header/><body>\n{units}</body></tmx>'


SAVED = {
    "plain.tsv": joined(PAIRS),
    "windows.txt": "\ufeff" + joined(PAIRS, end="\r\n") + "\r\n",
    "named.tsv": joined([("EN", "mt"), *(pair[::-1] for pair in PAIRS)]),
    "names.tsv": joined([("Maltese", "English"), *PAIRS]),
    "turned.tsv": joined([("English", "Maltese"), *(pair[::-1] for pair in PAIRS)]),
    "suffixes.tsv": joined([("text_en", "text_mt"), *(pair[::-1] for pair in PAIRS)]),
    "cards.txt": joined((*pair, "CC-BY 2.0 (France) Attribution: tatoeba.org #1") for pair in PAIRS),
    "sides.jsonl": json_lines({"id": "a", "tgt": en, "src": mt} for mt, en in PAIRS),
    "wide.tsv": joined([("mt", "note", "en"), *((mt, "seen", en) for mt, en in PAIRS)]),
    "tatoeba.tsv": joined((number, mt, 7 * number, en) for number, (mt, en) in enumerate(PAIRS)),
    "fast_align.mt-en": joined(PAIRS, " ||| "),
    "comma.csv": spreadsheet([("source", "target"), *PAIRS]),
    "excel.csv": "sep=;\r\n" + spreadsheet([("mt", "en"), *PAIRS], delimiter=";"),
    "pandas.csv": spreadsheet([("", "mt", "en"), *((number, *pair) for number, pair in enumerate(PAIRS))]),
    "quoted.tsv": spreadsheet(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "packed.tsv.gz": gzip.compress(joined(PAIRS).encode()),
    "hub.jsonl": json_lines(RECORDS),
    "flat.jsonl": json_lines({"en": en, "score": 0.5, "mt": mt} for mt, en in PAIRS),
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"data": RECORDS}),
    "hub.parquet": parquet({"translation": [record["translation"] for record in RECORDS]}),
    "flat.parquet": parquet({"en": [en for _, en in PAIRS], "mt": [mt for mt, _ in PAIRS]}),
    "memory.tmx": tmx(prolog='<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n'),
    "regions.tmx": tmx(("MT-01", "en-GB"), "lang"),
    "tags.xml": tmx(wrap="<bpt i='1'>&lt;b></bpt><hi>{}</hi><ept i='1'>&lt;/b></ept>"),
    "trados.tmx": tmx(prolog='<?xml version="1.0" encoding="UTF-16"?>\n').encode("utf-16"),
    "opus.tmx.gz": gzip.compress(tmx().encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_same_pairs(name, tmp_path):
    (path := tmp_path / name).write_bytes(content if isinstance(content := SAVED[name], bytes) else content.encode())
    assert read(path) == PAIRS


def test_a_saved_data_set(tmp_path):
    datasets.DatasetDict(train=datasets.Dataset.from_list(RECORDS)).save_to_disk(tmp_path / "set")
    assert read(tmp_path / "set") == PAIRS
    assert read(tmp_path / "set", ("en", "mt")) == [pair[::-1] for pair in PAIRS]


def test_line_aligned_files_may_differ_in_how_they_end_and_have_commas_in_their_names(tmp_path):
    first = write(tmp_path / "a, b.mt", "\r\n".join(mt for mt, _ in PAIRS))
    second = write(tmp_path / "a, b.en", joined([en] for _, en in PAIRS) + "\n\n")
    assert read(f"{first},{second}") == PAIRS


def test_only_line_feeds_and_returns_end_a_line(tmp_path):
    first, second = write(tmp_path / "a", "wieħed\u2028u\x0cnofs\ntnejn\n"), write(tmp_path / "b", "one\ntwo\n")
    assert read(f"{first},{second}") == [("wieħed\u2028u\x0cnofs", "one"), ("tnejn", "two")]


def test_line_aligned_tables_give_their_text_column(tmp_path):
    files = [
        write(tmp_path / f"{side}.csv", spreadsheet([("id", "text"), *enumerate(texts)]))
        for side, texts in enumerate(zip(*PAIRS, strict=True))
    ]
    assert read(",".join(map(str, files))) == PAIRS


def test_empty_sides_keep_their_places(tmp_path):
    expected = [("", "one"), ("tnejn", "two"), ("", ""), ("erbgħa", ""), ("ħamsa", "five")]
    files = [write(tmp_path / str(side), joined([pair[side]] for pair in expected)) for side in (0, 1)]
    assert read(",".join(map(str, files))) == expected
    assert read(write(tmp_path / "a.tsv", "\tone\ntnejn\ttwo\nerbgħa\nħamsa\tfive\n")) == [*filter(any, expected)]


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_a_dictionarys_first_entry_is_no_header(separator, tmp_path):
    words = [("kelb", "dog"), ("dar", "house"), ("dar", "home"), ("7", "seven")]
    assert read(write(tmp_path / ("a.csv" if separator == "," else "a.txt"), joined(words, separator))) == words


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "ħobż,bread;loaf\ndar,house;home\nilma,water\n",
            [("ħobż", "bread;loaf"), ("dar", "house;home"), ("ilma", "water")],
        ),
        ('"Iva, żgur","Yes; sure"\n"Le, qatt","No; never"\n', [("Iva, żgur", "Yes; sure"), ("Le, qatt", "No; never")]),
        ("English;Maltese\ndog;kelb\n", [("kelb", "dog")]),
        (",0,1\n0,kelb,dog\n1,dar,house\n", [("kelb", "dog"), ("dar", "house")]),
    ],
)
def test_dictionaries_in_csv(content, expected, tmp_path):
    assert read(write(tmp_path / "a.csv", content)) == expected


def test_a_column_of_ids_is_not_indonesian(tmp_path):
    assert read(write(tmp_path / "a.csv", "id,indonesian,en\n1,anjing,dog\n"), ("id", "en")) == [("anjing", "dog")]


def test_blank_rows_of_line_aligned_tables_keep_their_places(tmp_path):
    first, second = write(tmp_path / "a.csv", "text\na\n\nc\nd\n"), write(tmp_path / "b.csv", "text\nx\ny\n\nw\n")
    assert read(f"{first},{second}") == [("a", "x"), ("", "y"), ("c", ""), ("d", "w")]


def test_with_no_languages_named_a_source_must_have_just_two(tmp_path):
    assert read(write(tmp_path / "a.jsonl", '{"id": "1", "mt": "kelb", "en": "dog"}'), None) == [("kelb", "dog")]
    with pytest.raises(UserError, match="has texts for de, en, mt; name two"):
        read(write(tmp_path / "b.jsonl", json_lines(RECORDS)), None)


def test_files_of_unequal_length_are_refused_with_both_counts(tmp_path):
    first, second = write(tmp_path / "a.mt", "x\n" * 1200), write(tmp_path / "a.en", "y\n" * 1199)
    with pytest.raises(UserError, match=r"a\.mt has 1,200 lines and .*a\.en has 1,199"):
        read(f"{first},{second}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("one.txt", "Iva, hekk hu.\nLe, mhux veru.\n", "has one column; .* FILE,FILE"),
        ("three.tsv", "a\tb\tc\nd\te\tf\n", "3 columns of text; .* names mt and en"),
        ("ragged.tsv", "a\tb\nc\td\ne\tf\tg\n", "line 3 has 3 cells"),
        ("quote.tsv", 'a b\tc d\n"Le.\nkelb\tdog\ndar\thouse\nIva."\tYes.\ne\tf\n', "line 2 is broken"),
        ("german.tsv", "de\ten\nHund\tdog\n", r"no pair of 'mt' and 'en' \(found: de, en\)"),
        ("maltese.tmx", tmx(("en-MT", "en-GB")), "no pair of 'mt' and 'en'"),
        ("senses.jsonl", '{"mt": "kelb", "en": ["dog"]}\n', '"en" holds a list'),
        ("other.tmx", tmx(("de", "en")), r"no pair of 'mt' and 'en' \(found: de, en\)"),
        ("cut.tmx", tmx()[:-40], "is broken XML"),
        ("entity.tmx", '<!DOCTYPE tmx [<!ENTITY a "b">]>' + tmx(), "declares an entity"),
        ("page.xml", "<html><p>x</p></html>", "no TMX file"),
        ("corpus.jsonl", '{"text": "x"}\n', r"no pair of 'mt' and 'en' \(found: text\)"),
        ("list.jsonl", '{"translation": ["a", "b"]}\n', "line 1 holds no object"),
        ("latin.tsv", "città\tcity\n".encode("cp1252"), "line 1 is not utf-8 text"),
    ],
    ids=lambda value: value if "." in str(value)[:8] else "",
)
def test_what_cannot_be_read_is_named(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / name, content))


def test_a_missing_or_repeated_file_is_named(tmp_path):
    first = write(tmp_path / "a.mt", "x\n")
    with pytest.raises(UserError, match=r"a\.en' does not exist"):
        read(f"{first},{tmp_path}/a.en")
    with pytest.raises(UserError, match="given for both sides"):
        read(f"{first},{first}")
