import itertools
import json
import random

import pytest

from tpuctl.agent.redaction import Redactor

TOKEN = "hf_0123456789"
KEY = "-----BEGIN KEY-----\r\n  c2VjcmV0IG9uZQ\nc2VjcmV0IHR3bw\n}\n-----END KEY-----\n"


def through(values, *reads):
    redactor = Redactor(values)
    return b"".join(map(redactor.feed, reads)) + redactor.flush()


@pytest.mark.parametrize(
    ("values", "printed", "logged"),
    [
        ([], "anything", "anything"),
        ([TOKEN], f"a {TOKEN} b {TOKEN}{TOKEN}", "a *** b ******"),
        ({"HF_TOKEN": TOKEN}, f"HF_TOKEN={TOKEN}", "HF_TOKEN=***"),
        ([f"{TOKEN}\n"], f"[{TOKEN}]", "[***]"),
        (["abcdef", "defghi"], "-abcdefghi-", "-***-"),
        (["abcd", "abcdefgh"], "abcdefgh abcdefg", "*** ***efg"),
        ([KEY], KEY, "***\n"),
        ([KEY], "2: c2VjcmV0IHR3bw }", "2: *** }"),
        (['pa"ss\\wörd'], json.dumps({"p": 'pa"ss\\wörd'}), '{"p": "***"}'),
        (["pa\\ss\tword"], str({"p": "pa\\ss\tword"}), "{'p': '***'}"),
        (["", " ", "1"], "step 1", "step 1"),
        ([TOKEN], "ends in hf_01", "ends in hf_01"),
    ],
)
def test_values_are_masked_wherever_a_read_ends(values, printed, logged):
    data = printed.encode()

    for cut in range(len(data) + 1):
        assert through(values, data[:cut], data[cut:]).decode() == logged


def test_bytes_that_are_not_text_pass_and_are_masked_alike():
    value = b"\xff\xfekey".decode(errors="surrogateescape")

    assert through([value], b"\x00\x80\xff\xfekey\xff") == b"\x00\x80***\xff"


def test_a_prompt_a_progress_bar_and_a_mask_appear_at_once():
    redactor = Redactor([TOKEN, KEY])

    assert redactor.feed(b"Continue? ") == b"Continue? "
    assert redactor.feed(b"\r 40%|####  |") == b"\r 40%|####  |"
    assert redactor.feed(TOKEN.encode()) == b"***"
    assert redactor.feed(b" epoch") == b" epoc"
    assert redactor.feed(b" 2") == b"h 2"


def masked_slowly(values, text):
    output, done = b"", 0
    for at in range(len(text)):
        end = max((at + len(v) for v in values if text.startswith(v, at)), default=0)
        if at >= done:
            output += b"***" if end else text[at : at + 1]
        done = max(done, end)
    return output


@pytest.mark.parametrize("seed", range(4))
def test_any_cutting_gives_the_same_log_and_holds_back_only_a_possible_start(seed):
    chance = random.Random(seed)

    def word(shortest, longest):
        # With so few letters, values overlap themselves and each other all the time.
        return bytes(chance.choices(b"aab", k=chance.randint(shortest, longest)))

    for _ in range(250):
        values = [word(4, 10) for _ in range(chance.randint(1, 3))]
        text = b"".join(chance.choice([word(0, 5), b" ", *values]) for _ in range(8))
        cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randint(0, 12)))
        redactor, log = Redactor(value.decode() for value in values), b""

        for start, end in itertools.pairwise([0, *cuts, len(text)]):
            log += redactor.feed(text[start:end])
            seen = text[:end]
            if not any(seen.endswith(v[:n]) for v in values for n in range(1, len(v))):
                assert log == masked_slowly(values, seen)
        log += redactor.flush()

        assert log == masked_slowly(values, text)
        assert not any(value in log for value in values)


def test_a_value_in_a_url_is_masked():
    redactor = Redactor(["a/b+c=d"])

    assert redactor.feed(b"401 for /v1?key=a%2Fb%2Bc%3Dd\n") == b"401 for /v1?key=***\n"
