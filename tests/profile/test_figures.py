import random
from html.parser import HTMLParser

import pytest

from firstseen.batch.files import FileReader
from firstseen.profile.inputs import FileInput
from firstseen.profile.measure import measure
from firstseen.profile.sample import Sample
from firstseen.profile.sizing import RESTORE_CLAIMS_PER_S
from firstseen.settings import FOREVER, Settings

T0 = 1_750_000_000


def test_each_figure_of_a_small_file(profile, lines):
    first = [{"id": "a", "t": 0}, {"id": "a", "t": 30}, {"id": "a", "t": 60}, {"id": "b", "t": 61}, {"t": 62}]
    second = [{"id": "b", "t": 66, "v": 1}, {"id": "c"}, {"id": "c"}, "not json"]
    files = lines(first), lines(second, "more.jsonl")
    found = profile(*files, "--key", "id", "--time", "t", "--ignore", "t", "--window", "1m")

    counts = ("kept", "duplicates", "cross_partition", "conflicts", "keyless", "untimed", "keys")
    assert [found[name] for name in counts] == [7, 2, 1, 1, 2, 2, 2]
    assert found["bytes_saved"] == len('{"id": "a", "t": 30}\n{"id": "b", "t": 66, "v": 1}\n')
    assert found["top_keys"] == [
        {"key": "a", "records": 3, "duplicates": 1},
        {"key": "b", "records": 2, "duplicates": 1},
    ]
    filled = [tuple(it.values()) for it in found["delays"]["bins"] if it["same"] or it["different"]]
    assert filled == [(10_000, 0, 1), (60_000, 1, 0), (600_000, 1, 0)]
    assert (found["recommended"]["window_ms"], found["recommended"]["duplicates"]) == (120_000, 3)


def test_a_key_used_again_does_not_stretch_the_window(profile, lines):
    rows = [
        {"id": n, "day": day, "t": T0 + day * 86_400 + late} for day in (0, 1) for n in range(9) for late in (0, 15)
    ]
    found = profile(lines(rows), "--key", "id", "--time", "t", "--ignore", "t")
    assert found["recommended"]["window_ms"] == 30_000
    assert found["delays"]["longest_ms"] == 86_400_000


@pytest.mark.parametrize("seconds", [100, 2000], ids=["less than a window", "several windows"])
def test_steady_memory_follows_from_the_rate_despite_wrong_clocks(profile, lines, seconds):
    rows = [{"id": n, "t": T0 + n / 5} for n in range(5 * seconds)] + [{"id": "x", "t": 1}, {"id": "y", "t": 3 * T0}]
    sizing = profile(lines(rows), "--key", "id", "--time", "t", "--window", "5m", "--grace", "1m")["sizing"]
    assert sizing["live_claims"] == pytest.approx(5 * 360, rel=0.01)
    assert sizing["restore_s"] == pytest.approx(5 * 300 / RESTORE_CLAIMS_PER_S, rel=0.01)
    assert sizing["extrapolated"] == (seconds < 360)
    exact, compact, bloom = sizing["stores"]
    assert exact["steady"] > compact["steady"] > bloom["steady"]
    assert exact["after_restore"] / exact["steady"] == pytest.approx(660 / 360, rel=0.15)


def test_fast_expiry_leaves_room_for_keys_that_redis_has_yet_to_remove(profile, lines):
    path = lines({"id": 10_000 + n, "t": T0 + n / 500} for n in range(6000))
    sizing = profile(path, "--key", "id", "--time", "t", "--window", "1s", "--grace", "10s")["sizing"]
    exact = sizing["stores"][0]
    per_claim = exact["backlog"] / sizing["backlog_claims"]
    assert 1.1 < exact["steady"] / (sizing["live_claims"] * per_claim) < 1.4


def test_a_burst_gives_no_rate_and_forever_gives_growth(profile, lines):
    burst = lines({"id": n, "t": T0 + n / 1000} for n in range(500))
    assert profile(burst, "--key", "id", "--time", "t", "--window", "1h")["sizing"]["stores"][0]["steady"] is None
    day = lines({"id": n, "t": T0 + n * 86.4} for n in range(1000))
    sizing = profile(day, "--key", "id", "--time", "t")["sizing"]
    assert sizing["window_ms"] == FOREVER
    assert sizing["stores"][0]["daily"] == pytest.approx(sizing["stores"][0]["backlog"], rel=0.15)


def test_mode_changes_holds_one_state_an_entity(profile, lines):
    rows = ["dev,t,v", *(f"d{dev},{T0 + 10 * n},{n // 10 % 2}" for n in range(100) for dev in range(3))]
    flags = ("--key", "dev", "--mode", "changes", "--compare", "v", "--time", "t", "--window", "1h")
    found = profile(lines(rows, "readings.csv"), *flags)
    assert (found["kept"], found["duplicates"], found["recommended"]) == (30, 270, None)
    assert found["delays"]["longest_ms"] == 90_000
    assert (found["sizing"]["live_claims"], found["sizing"]["backlog_claims"]) == (3, 3)
    assert [it["store"] for it in found["sizing"]["stores"]] == ["exact"]


def test_a_sample_is_bounded_and_agrees_with_the_whole_despite_a_hot_key(lines, monkeypatch):
    chance, rows = random.Random(1), []
    for n in range(30_000):
        rows += [{"id": n, "t": T0 + n / 10}] * (1 + (chance.random() < 0.2))
        rows += [{"id": "hot", "t": T0 + n / 10}] * (n > 15_000)
    path, held, finish = lines(rows), [], Sample.finish
    monkeypatch.setattr(Sample, "finish", lambda self: held.append(finish(self)) or held[-1])

    def measured(rows_max):
        settings = Settings(name="p", key="id", time="t", window="10m")
        return measure(FileInput(FileReader([path], settings), None), rows_max=rows_max)

    whole, part = measured(len(rows)), measured(20_000)
    assert (whole.sampled, part.sampled) == (False, True)
    assert part.one_key_in > 1
    assert len(held[1][0]) <= 20_000
    assert part.duplicates == pytest.approx(whole.duplicates, rel=0.05)
    assert part.keys == pytest.approx(whole.keys, rel=0.02)
    assert part.sizing.live_claims == pytest.approx(whole.sizing.live_claims, rel=0.1)
    assert (part.start, part.end) == (whole.start, whole.end)
    assert part.top_keys[0].key == "hot"
    assert part.top_keys[0].records == pytest.approx(15_000, rel=0.01)


def test_a_limit_is_stated(invoke, profile, lines):
    path = lines({"id": 1000 + n} for n in range(1000))
    found = profile(path, "--key", "id", "--limit", "100")
    assert (found["scope"]["records"], found["scope"]["cut"], found["sizing"]["backlog_claims"]) == (100, "first", 1000)
    assert "stopped before the end" in invoke(path, "--key", "id", "--limit", "100").stdout
    assert profile(path, "--key", "id", "--limit", "1,000")["scope"]["cut"] is None


def test_the_page_and_the_terminal_keep_keys_as_text(invoke, lines, tmp_path):
    key = "<script src=//x>{{7*7}}\x1b[2J"
    page = tmp_path / "report.html"
    path = lines(({"id": key, "t": T0 + n} for n in range(3)), "<img src=x>.jsonl")
    result = invoke(path, "--key", "id", "--time", "t", "--html", page)
    tags, attributes, texts = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(page.read_text())
    assert {"svg", "rect"} <= tags
    assert not {"script", "img", "link", "src", "href"} & (tags | attributes)
    assert "<script src=//x>{{7*7}}\\x1b[2J" in "".join(texts)
    assert "<script src=//x>{{7*7}}\\x1b[2J" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "Say what to read"),
        ("{file} --input orders", 2, "one kind at a time"),
        ("{file} --key nope", 1, "usable key at nope"),
        ("{file} --key id --time nope --window 1h", 1, "readable time at nope"),
        ("{file} --key id --window 1h", 2, "with --time"),
        ("{file} --limit 0", 2, "--limit takes a number"),
        ("{file} --html {file}", 2, "would overwrite"),
        ("{file} --html {file}/report.html", 2, "a folder that exists"),
        ("{empty}", 1, "no records"),
        ("{empty} --key id", 1, "no records"),
        ("--input readings --mode changes", 2, "follows each entity"),
    ],
)
def test_mistakes_get_a_remedy(invoke, lines, arguments, status, message):
    files = {"file": lines([{"id": 1}, {"id": 2}]), "empty": lines([], "empty.jsonl")}
    result = invoke(*(word.format(**files) for word in arguments.split()))
    assert result.exit_code == status
    assert message in result.stderr


def test_a_replay_that_keeps_its_times_is_timed_by_its_place(profile, lines):
    rows = [{"id": n, "t": T0 + n} for n in range(3600)]
    rows[50]["t"] += 3000  # One wrong clock must not hide the delay.
    found = profile(lines(rows[:1800] + rows[1200:]), "--key", "id", "--time", "t")
    assert found["delays"]["longest_ms"] == pytest.approx(600_000, abs=3000)
    assert found["recommended"]["window_ms"] == 1_800_000


def test_a_file_needs_no_redis(invoke, lines):
    report = invoke(lines({"id": n % 5, "t": T0 + n % 5} for n in range(9)), "--key", "id", "--time", "t").stdout
    assert "Duplicates" in report
    assert not {"redis", "restore"} & set(report.lower().split())


def test_a_long_file_name_does_not_push_the_second_record_out_of_sight(invoke, lines, tmp_path):
    path = lines([{"id": 1, "n": 1}, {"id": 1, "n": 2}], "export_" * 20 + ".jsonl")
    invoke(path, "--key", "id", "--html", tmp_path / "page.html")
    pair = (tmp_path / "page.html").read_text().partition("Two records with one key")[2]
    assert all(f'"col">...rt_export_export_.jsonl:{line}</th>' in pair for line in (1, 2))
