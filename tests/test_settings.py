import pytest

from streamdistill import Settings, UserError


def test_the_recipe_is_the_thesis():
    settings = Settings(teachers="mt,it", recipe="thesis")
    assert settings.teachers == {"mt": "MLRS/BERTu", "it": "dbmdz/bert-base-italian-cased"}
    assert (settings.student, settings.batch_size, settings.steps, settings.seq_len) == ("base", 128, 250_000, 512)
    assert (settings.kd_weight, settings.weight_decay, settings.warmup_steps) == ("anneal", 0.01, 2500)
    assert (settings.alpha, settings.top_k, settings.mask_rate, settings.mask_passes) == (0.7, 8, 0.15, 1)
    assert (settings.init, settings.tokenization, settings.targets) == ("random", "teacher", "topk")
    assert settings.hidden_weight == 0


def test_a_short_run_warms_up_for_longer():
    assert [Settings(teachers="mt", steps=steps).warmup_steps for steps in (250_000, 5000, 200)] == [2500, 100, 20]


def test_the_recipe_fixes_the_masks_unless_a_flag_says_otherwise():
    assert Settings(teachers="mt").mask_passes is None
    assert Settings(teachers="mt", recipe="thesis", mask_passes="3").mask_passes == 3


def test_flags_win_over_a_file_language_by_language(tmp_path):
    text = '\ufeffteachers = ["mt", "it"]\nseq-len = 64\nsteps = 5\n[corpus]\nmt = "a.txt"\nit = ["b.txt", "c=d.txt"]\n'
    (tmp_path / "run.toml").write_text(text, encoding="utf-8", newline="\r\n")
    settings = Settings.load(tmp_path / "run.toml", steps="7", corpus=["mt=x.txt", "mt=y.txt"])
    assert (settings.seq_len, settings.steps) == (64, 7)
    assert settings.corpus == {"mt": ("x.txt", "y.txt"), "it": ("b.txt", "c=d.txt")}
    assert Settings(**settings.given()) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"teachers": "mt,mt"}, "'mt' is named twice"),
        ({"teachers": "MLRS/BERTu"}, "is not a language name"),
        ({"corpus": "text.txt"}, "needs a language and a value"),
        ({"share": ["mt=1"]}, "leaves nothing"),
        ({"share": ["mt=0.2", "it=0.2"]}, "must add up to 1"),
        ({"share": ["mt=-0.1"]}, "must be above 0"),
        ({"kd_weight": "1.5"}, "'anneal' or a number from 0 to 1"),
        ({"lr": "nan"}, "--lr: expected a finite number"),
        ({"mask_rate": 15}, "--mask-rate: expected less than or equal to 1"),
        ({"time_limit": "12:30"}, "expected a time such as 90m"),
        ({"time_limit": "1h", "save_every": 0}, "which --save-every 0 turns off"),
        ({"max_text": "lots"}, "--max-text"),
        ({"encoding": "zip"}, "not a text encoding"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(UserError, match=message):
        Settings(**{"teachers": "mt,it"} | values)


@pytest.mark.parametrize(("text", "seconds"), [("45", 45), ("90m", 5400), ("11h30m", 41_400), ("1-12:00:30", 129_630)])
def test_time_limits(text, seconds):
    assert Settings(teachers="mt", time_limit=text).time_limit == seconds


def test_a_cap_for_all_languages_and_one_for_a_single_language():
    settings = Settings(teachers="mt,it,en", max_text=["100MB", "en=1.5GB"])
    assert [settings.reading_options(name)["max_text"] for name in settings.teachers] == [10**8, 10**8, 15 * 10**8]


def test_each_language_is_read_in_its_own_way():
    corpus = ["mt=a.csv", "en=b.csv"]
    settings = Settings(teachers="mt,it,en", corpus=corpus, text_field=["body", "en=line"], encoding="mt=cp1252")
    options = [settings.reading_options(name) for name in settings.teachers]
    assert [it["text_field"] for it in options] == ["body", "text", "line"]
    assert [it["encoding"] for it in options] == ["cp1252", "utf-8", "utf-8"]


def test_a_tilde_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/x")
    settings = Settings(teachers="mt", out="~/run", student="~/s.json")
    assert (str(settings.run_folder), settings.student) == ("/home/x/run", "/home/x/s.json")
