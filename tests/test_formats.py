import base64
import io
import random

import pytest
from PIL import Image
from tiktoken_ext import openai_public

from tests.support.api import ok, refused
from tests.support.conversations import FORMATS, reply, results, user
from tests.support.judge import type_errors
from tests.support.prompts import checked_prompt, repairs
from turnlog.domain.intake import new_message
from turnlog.errors import InvalidRequest
from turnlog.formats.media import media_tokens
from turnlog.formats.neutral import Media
from turnlog.formats.tokens import SPLIT_PATTERN, count, shorten


def picture(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


PNG, PDF = picture(8, 8), base64.b64encode(b"%PDF /Type /Pages /Type /Page /Type/Page").decode()
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG}", f"data:application/pdf;base64,{PDF}"
SHOWN = {
    "openai-chat": [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "file.pdf", "file_data": PDF_URL}},
    ],
    "openai-responses": [
        {"type": "input_text", "text": "Look."},
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "file.pdf", "file_data": PDF_URL},
    ],
    "anthropic": [
        {"type": "text", "text": "Look."},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        },
    ],
}


def conversation(format):
    return [
        *user(SHOWN[format]),
        *reply(format, None, "ab"),
        *results(format, {"a": "1", "b": "2"}),
    ]


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
async def test_text_media_and_calls_carry_over(api, source, target):
    chat = await api.session(conversation(source), source)
    prompt = await checked_prompt(chat, output_format=target)
    sent = str(prompt["messages"]).replace('":"', '": "').replace(", 'detail': 'auto'}}", "}}")
    assert sorted(sent) == sorted(str(conversation(target)))  # key order aside
    assert (prompt["repairs"], type_errors(target, prompt["messages"])) == ([], [])
    assert await chat.pages("/messages", format=target) == prompt["messages"]


async def test_what_cannot_carry_over_is_left_out_and_listed(api):
    (answer,) = reply("anthropic", "Found it.", (), "hm")
    answer["content"].insert(
        1, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    )
    stored_file = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
    chat = await api.session([*user([SHOWN["anthropic"][0], stored_file]), answer], "anthropic")
    prompt = await checked_prompt(chat, output_format="openai-responses")
    assert prompt["messages"] == [*user("Look."), {"role": "assistant", "content": "Found it."}]
    assert repairs(prompt) == [("unconvertible", 1), ("dropped_reasoning", 2), ("unconvertible", 2)]


async def test_an_image_in_a_result_follows_the_tool_messages_in_chat(api):
    outputs = {"a": SHOWN["openai-responses"][:2], "b": "2"}
    log = [
        *user("U"),
        *reply("openai-responses", None, "ab"),
        *results("openai-responses", outputs),
    ]
    prompt = await checked_prompt(
        await api.session(log, "openai-responses"), output_format="openai-chat"
    )
    assert [m["role"] for m in prompt["messages"]] == ["user", "assistant", "tool", "tool", "user"]
    assert prompt["messages"][-1]["content"][0]["image_url"]["url"] == PNG_URL


@pytest.mark.parametrize("claimed", FORMATS)
@pytest.mark.parametrize("actual", FORMATS)
async def test_a_message_of_another_format_is_refused_by_that_name(api, actual, claimed):
    chat = await api.session()
    for message in conversation(actual):
        answer = await chat.post("/events", messages=[message], format=claimed)
        if claimed == actual:
            ok(answer)
        else:
            refused(answer, 422, "invalid_request", f'"format": "{actual}"')


@pytest.mark.parametrize(
    ("format", "roles"),
    [
        ("openai-chat", "user assistant tool tool"),
        ("openai-responses", "user assistant assistant tool tool"),
        ("anthropic", "user assistant tool"),
    ],
)
async def test_roles_are_derived(api, format, roles):
    chat = await api.session(conversation(format), format)
    assert [event["role"] for event in await chat.log()] == roles.split()


def mutate(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        copy = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.15:
            del copy[key]
        else:
            copy[key] = mutate(rng, value[key])
        return copy
    odd = [
        None,
        "",
        " ",
        7,
        True,
        [],
        {},
        [None],
        [{}],
        {"type": []},
        [{"type": "text"}],
        "\ud83d\0",
    ]
    return rng.choice([*odd, "text", "custom", "reasoning", "tool_result", "system", "data:,%"])


@pytest.mark.parametrize("format", FORMATS)
async def test_a_mangled_message_is_refused_or_can_be_served(api, format):
    rng = random.Random(0)
    samples = (
        conversation(format) + reply(format, "A", "c", "hm") + results(format, {"c": SHOWN[format]})
    )
    taken = []
    for _ in range(8_000):
        message = mutate(rng, mutate(rng, rng.choice(samples)))
        if isinstance(message, dict):
            try:
                new_message("", message, format)
                taken.append(message)
            except InvalidRequest:
                pass
    assert len(taken) > 500
    chat = await api.session(taken, format)
    for target in FORMATS:
        ok(await chat.post("/prompt", output_format=target, token_budget=10**7))
        assert await chat.pages("/messages", format=target, limit=1_000)
    ok(await chat.post("/compactions", summarize=True))


def test_text_is_split_as_tiktoken_splits_it(monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    assert openai_public.o200k_base()["pat_str"] == SPLIT_PATTERN
    assert count("Hello, world!") == 4


@pytest.mark.parametrize(
    ("media", "openai", "anthropic"),
    [
        (Media("image", f"data:image/png;base64,{picture(1024, 1024)}"), 765, 1_369),
        (Media("image", f"data:image/png;base64,{picture(4096, 8192)}"), 1_105, 4_784),
        (Media("image", PNG_URL, detail="low"), 85, 1),
        (Media("image", "https://example.com/a.png"), 1_600, 1_600),
        (Media("file", PDF_URL), 3_000, 3_000),
    ],
    ids=["square", "huge", "low detail", "linked", "two pages"],
)
def test_media_count_by_kind_and_dimensions(media, openai, anthropic):
    assert (media_tokens(media, "openai"), media_tokens(media, "anthropic")) == (openai, anthropic)


@pytest.mark.parametrize(
    "text", ["word " * 5_000, "北京" * 5_000, "😀" * 5_000, " " * 90_000], ids=len
)
@pytest.mark.parametrize("limit", [3, 10, 500])
def test_a_shortened_text_keeps_to_its_limit(text, limit):
    short = shorten(text, limit, "[cut]")
    assert "[cut]" in short
    assert count(short) <= limit
