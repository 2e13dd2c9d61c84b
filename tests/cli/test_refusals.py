"""Each mistake gets one line and status 2, before any training."""

import json
import shutil

import pytest
from tokenizers import CharBPETokenizer
from transformers import AutoModel, PreTrainedTokenizerFast

from tests.support.families import make_family_teacher
from tests.support.world import VOCABULARIES, make_teacher, make_tokenizer, write_lines


@pytest.fixture(scope="module")
def broken(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    for name in ("headless", "no-tokenizer", "cut-weights", "bpe", "other-tokenizer", "remote-code"):
        shutil.copytree(world.teacher("aa"), folder / name)
    AutoModel.from_pretrained(world.teacher("aa")).save_pretrained(folder / "headless")
    for file in (folder / "no-tokenizer").glob("tokenizer*"):
        file.unlink()
    (folder / "cut-weights" / "model.safetensors").write_bytes(b"\x10\0\0")
    bpe = CharBPETokenizer()
    bpe.train_from_iterator(["dar kelb"], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer).save_pretrained(folder / "bpe")
    make_tokenizer([*VOCABULARIES["aa"], *"abcdefgh"]).save_pretrained(folder / "other-tokenizer")
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"}}
    (folder / "remote-code/config.json").write_text(json.dumps(own_code))
    (folder / "remote-code/own.py").write_text("raise SystemExit('it ran')")
    make_family_teacher(folder / "roberta", "bpe", ["dar kelb"])
    make_teacher(folder / "mpnet", VOCABULARIES["aa"], "mpnet")
    write_lines(folder / "blank.txt", ["", "  "])
    write_lines(folder / "foreign.txt", ["αβγ δεζ"])
    write_lines(folder / "slip.json", ['{"hiden_size": 8}'])
    write_lines(folder / "untied.json", ['{"tie_word_embeddings": false}'])
    write_lines(folder / "slip.toml", ["batchsize = 8"])
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teachers": "mt,xx"}, "--teachers: unknown language 'xx' (presets: mt, it, en, de, ar)"),
        ({"teachers": None}, "--teachers is required"),
        ({"corpus": "zz=text.txt"}, "--corpus names 'zz', which is not in --teachers"),
        ({"corpus": "aa={}/[red]nowhere\x1b.txt"}, "[red]nowhere\\x1b.txt does not exist"),
        ({"corpus": "aa={}/blank.txt"}, "blank.txt is empty"),
        ({"corpus": "aa={}/foreign.txt"}, "reads 100% of it as unknown tokens"),
        ({"teachers": "aa={}/headless"}, "headless has no trained masked-LM head"),
        ({"teachers": "aa={}/no-tokenizer"}, "no-tokenizer has no tokenizer files"),
        ({"teachers": "aa={}/cut-weights"}, "teacher for 'aa': cannot load a masked LM"),
        ({"teachers": "aa={}/bpe"}, "only fast WordPiece, byte-level BPE and SentencePiece tokenizers can be merged"),
        ({"teachers": "aa={}/other-tokenizer"}, "give it the tokenizer that it was trained with"),
        ({"teachers": "aa={}"}, "has no config.json"),
        ({"seq_len": 65, "student": "tiny"}, "teacher for 'aa': --seq-len 65 is past the 64 tokens"),
        ({"seq_len": 63, "teachers": "aa={}/mpnet"}, "--seq-len 63 is past the 62 tokens"),
        ({"seq_len": 65}, "--seq-len 65 is past the 64 positions of --student"),
        ({"teachers": "aa={}/remote-code"}, "needs code of its own, which would run with all your rights"),
        ({"init": "/no/where"}, "--init /no/where: expected teachers, random or a masked LM, but"),
        ({"init": "teachers"}, "no teacher's layers fit the student: that of 'aa' has num_hidden_layers 1, less than"),
        ({"teachers": "aa={}/roberta"}, "has no WordPiece tokenizer, so it can teach only live"),
        ({"vocabulary": "used"}, "--vocabulary used goes by the student's tokens"),
        ({"student": "{}/untied.json"}, "must have tie_word_embeddings"),
        ({"top_k": 1000}, "--top-k 1000 is more than"),
        ({"devices": 3}, "--batch-size 8 cannot be shared by 3 ranks; use 9"),
        ({"micro_batch_size": 3}, "--micro-batch-size 3 does not divide the 8 rows"),
        ({"student": "huge"}, "--student huge is neither a size (base, small, mini, tiny) nor a config file"),
        ({"student": "{}/slip.json"}, "BertConfig has no 'hiden_size'"),
        ({"config": "{}/slip.toml"}, "unknown setting 'batchsize'; did you mean 'batch_size'?"),
        ({"steps": "many"}, "--steps: expected a valid integer"),
        ({"work_dir": "{}/blank.txt/work"}, "cannot write its tokens"),
    ],
    ids=str,
)
def test_refusal(changes, message, cli, world, broken, tmp_path):
    changes = {name: value.format(broken) if isinstance(value, str) else value for name, value in changes.items()}
    error = cli("train", *world.plain_flags(["aa"], out=tmp_path, **changes), status=2)
    assert error.startswith("error: ")
    assert error.count("\n") == 1
    assert message in error
    assert not list(tmp_path.glob("[!.]*"))
