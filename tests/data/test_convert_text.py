"""Text: its encodings, its splits, and what only looks like it."""

import pytest

import tpuctl
from data import made
from tpuctl.data.convert.convert import convert
from tpuctl.data.errors import NotADataSet
from tpuctl.errors import BadInput

ENGLISH = "The ferry left at noon, and nobody waved.\n"
RUSSIAN = "Паром ушёл в полдень, и никто не помахал ему вслед.\n" * 5
FRENCH = "Le bac est parti à midi, et personne n'a fait signe de la jetée déserte.\n" * 5
POLISH = (
    "Prom odpłynął w południe i nikt się nie pożegnał. Na brzegu została tylko dziewczyna, "
    "która przez długą chwilę patrzyła w stronę światła, a później wróciła ścieżką do domu.\n"
)
JAPANESE = "船は正午に港を出たが、誰も手を振らなかった。\n" * 5


def run(folder, files, **options):
    return convert(made.write(folder / "source", files), folder / "out", **options)


def whole(converted):
    return made.text(converted.folder, "train") + made.text(converted.folder, "test")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (FRENCH, "mac-roman"),
        (JAPANESE, "shift_jis"),
        ("渡船中午就开走了，岸上没有一个人向它挥手。\n" * 5, "gbk"),  # noqa: RUF001
        (FRENCH.replace("\n", " Même sa mère était là, près de la rivière.\n"), "cp1252"),
        (POLISH, "cp1250"),
        ("Über den Dächern flogen die Vögel, und die Straße war noch naß.\n" * 9, "cp1252"),
        ("El niño comió en el jardín. ¿Quién sabe cuándo volverá mañana?\n" * 9, "cp1252"),
        ("“It\u2019s late” — she said so and walked to the café by the river.\n" * 9, "cp1252"),
        (ENGLISH * 7000 + FRENCH, "utf-8"),
        (ENGLISH * 7000 + RUSSIAN, "cp1251"),
    ],
    ids=lambda it: it if len(it) < 20 else len(it),
)
def test_text_is_read_in_its_encoding_which_is_reported(tmp_path, text, encoding):
    converted = run(tmp_path, {"a.txt": text.encode(encoding)})

    assert whole(converted) == text
    assert text.encode(encoding).decode(converted.encodings["a.txt"]) == text
    assert ("--encoding" in converted.notes[-1]) == (encoding != "utf-8")


@pytest.mark.parametrize("text", [FRENCH, RUSSIAN, JAPANESE, ENGLISH * 50 + "“Go.”\n"], ids=len)
@pytest.mark.parametrize("stray", [b"\xe9", b"\x92", b"\xa0"])
def test_utf_8_with_a_stray_byte_is_not_taken_for_another_encoding(tmp_path, text, stray):
    files = {"a.txt": text.encode() + stray + text.encode()}

    with pytest.raises(BadInput, match=r"not valid UTF-8.*--encoding utf-8"):
        run(tmp_path, files)
    with pytest.raises(BadInput, match=f"byte {len(text.encode()):,} is not valid"):
        run(tmp_path, files, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_too_few_accents_to_go_by_are_refused_with_the_readings(tmp_path, encoding):
    text = "A café.\n" + ENGLISH * 50
    files = {"a.txt": text.encode(encoding)}

    with pytest.raises(BadInput, match=f"{encoding} gives 'A café.'"):
        run(tmp_path, files)
    assert whole(run(tmp_path, files, encoding=encoding)) == text


def test_a_named_encoding_wins_and_a_utf_8_file_that_it_garbles_is_quoted(tmp_path):
    files = {"a.txt": FRENCH.encode(), "b.txt": FRENCH.encode("cp1252")}

    converted = run(tmp_path, files, encoding="cp1252")

    assert whole(converted) == FRENCH.encode().decode("cp1252") + FRENCH
    assert converted.notes[-1].startswith('a.txt was read as cp1252: "bac est parti Ã')


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig"])
def test_naming_utf_8_reads_it_with_or_without_a_byte_order_mark(tmp_path, saved_as):
    assert whole(run(tmp_path, {"a.txt": FRENCH.encode(saved_as)}, encoding="utf-8")) == FRENCH


@pytest.mark.parametrize("text", ["The end.\n\x1a" * 3, "\x1b[32mDone\x1b[0m\n" * 3], ids=len)
def test_ascii_with_a_terminal_s_codes_is_text(tmp_path, text):
    assert whole(run(tmp_path, {"log": text.encode()})) == text


def test_an_unclear_encoding_stops_nothing_that_it_cannot_change(tmp_path):
    table = "Ziffern für Jörg\n" + made.table(*made.examples(20))

    converted = run(tmp_path, {"a.csv": table.encode("cp1252"), "b.txt": b"caf\xe9"})

    assert sum(converted.counts.values()) == 20


def test_the_user_may_name_the_encoding(tmp_path):
    source = made.write(tmp_path / "source", {"a.txt": RUSSIAN.encode("cp1251")})

    converted = tpuctl.convert_data(source, tmp_path / "out", encoding="Latin-1")

    assert whole(converted) == RUSSIAN.encode("cp1251").decode("latin-1")
    with pytest.raises(BadInput, match="no text encoding called 'ansi'"):
        tpuctl.convert_data(source, tmp_path / "out", encoding="ansi")
    with pytest.raises(BadInput, match="byte 0 is not valid"):
        tpuctl.convert_data(source, tmp_path / "out", encoding="utf-8")


def test_a_label_table_is_decoded_like_any_text(tmp_path):
    images, _ = made.examples(4)
    files = {f"{at}.png": made.picture(image) for at, image in enumerate(images)}
    table = "файл;порода\n0.png;кошка\n1.png;кошка\n2.png;собака\n3.png;собака\n"

    converted = run(tmp_path, {**files, "a.csv": table.encode("cp1251")})

    assert (converted.classes, converted.encodings) == (("кошка", "собака"), {"a.csv": "cp1251"})


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.jsonl", '{"text": "Hello."}\n' * 5, "JSON Lines"),
        ("a.txt", '{"text": "Hello."}\n' * 5, "JSON"),
        ("a.txt", '[\n  {"text": "Hello."}\n]', "JSON"),
        ("a.txt", "1\tWhat a film, truly.\n0\tDull.\n" * 5, "a table"),
        ("iris.data", "5.1,3.5,setosa\n" * 9, "a table"),
        ("adult.data", "39, Private, 77516, Bachelors\n" * 9, "a table"),
        ("a.csv", "text\nHello there.\n" * 5, "a table"),
        ("a.txt", "__label__good What a film.\n" * 5, "labeled texts"),
        ("a.txt", "id,text\n" + '1,"A film.\nA long one.\nDull."\n' * 9, "a table"),
        ("a.txt", "Oslo NNP B-LOC\nsleeps VBZ O\n" * 5, "a table"),
        ("a9a", "+1 3:1 14:0.5\n" * 9, "a table"),
        ("a.txt", "{'text': 'Hello.'}\n" * 5, "Python objects"),
        ("dump", "<?xml version='1.0'?><page>Hello.</page>", "XML"),
        ("a.yaml", "name: a long enough value\n", "YAML"),
        ("train-00000-of-00001.parquet", "PAR1" * 20, "Parquet"),
    ],
    ids=lambda it: it[:12],
)
def test_a_structured_file_is_not_prose_and_nor_are_the_notes_on_it(tmp_path, name, content, kind):
    with pytest.raises(NotADataSet, match=f"{name} is .*{kind}"):
        run(tmp_path, {"a.zip": made.zipped({name: content, "about.txt": "Made in 2024."})})


@pytest.mark.parametrize(
    "line",
    [
        "[Enter the ferryman]\n",
        "Row on, row on\n",
        "\tIndented.\n",
        "{aside} Oh.\n",
        "<s> <unk> sang </s>\n",
    ],
)
def test_verse_and_plays_are_prose(tmp_path, line):
    assert whole(run(tmp_path, {"a.txt": line.encode() * 9})) == line * 9


def test_prose_that_looks_like_a_table_can_still_be_converted(tmp_path):
    files = {"a.txt": b"ANN:\tRow on.\n" * 9}

    with pytest.raises(NotADataSet, match="--label-column none"):
        run(tmp_path, files)
    assert whole(run(tmp_path, files, label_column="none")).encode() == files["a.txt"]


@pytest.mark.parametrize("held", ["test.txt", "novel_test.txt", "novel.val.txt"])
def test_a_test_file_is_held_out_even_if_no_file_is_called_train(tmp_path, held):
    converted = run(tmp_path, {"novel.txt": FRENCH.encode(), held: ENGLISH.encode()})

    assert made.text(converted.folder, "train") == FRENCH


def test_folders_of_text_say_that_they_are_no_labels(tmp_path):
    converted = run(tmp_path, {"neg/1.txt": ENGLISH.encode(), "pos/1.txt": ENGLISH.encode()})

    assert "the files of neg, pos were joined" in converted.notes[0]
