import shlex

import pytest


def retried(rows, **restamped):
    return rows + [row | restamped for row in rows[::5]]


ORDERS = [{"user_id": n % 7, "order": {"ref": f"r{n}"}, "price": n % 13, "item": n % 3} for n in range(200)]
READINGS = [{"device": f"d{n % 10}", "ts": n // 10, "value": n % 4, "site": "x"} for n in range(200)]
EVENTS = [{"specversion": "1.0", "source": f"/{n % 2}", "id": n // 2, "data": {"n": n}} for n in range(200)]
CHANGES = [{"op": "c", "after": {"id": n}, "source": {"lsn": n // 10}, "ts_ms": 1} for n in range(200)]
STAMPED = [{"orderId": n, "item": n % 9, "sentAt": 2 * n} for n in range(200)]


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (retried(ORDERS), "--key order.ref"),
        (retried(READINGS), "--key device --key ts"),
        (retried(EVENTS), "--preset cloudevents"),
        (retried(CHANGES, ts_ms=2), "--preset debezium"),
        (retried(STAMPED, sentAt=1), "--key orderId --ignore sentAt"),
        ([f"line {n % 200}" for n in range(240)], "--format raw --key record:value"),
    ],
)
def test_the_best_candidate_finds_the_copies_when_it_is_used(profile, lines, rows, flags):
    path = lines(rows)
    best = profile(path)["candidates"][0]
    assert (best["flags"], best["verdict"], best["repeats"]) == (flags, "good", 40)
    found = profile(path, *shlex.split(flags))
    assert (found["duplicates"], found["conflicts"]) == (40, 0)


def test_evidence_outranks_a_name(profile, lines):
    rows = retried([{"id": n % 20, "token": f"t{n}"} for n in range(100)])
    verdicts = [(it["flags"], it["verdict"]) for it in profile(lines(rows))["candidates"]]
    assert verdicts == [("--key token", "good"), ("--key record:value", "good"), ("--key id", "poor")]


def test_without_repeats_nothing_is_called_good(invoke, profile, lines):
    path = lines({"price": n / 7, "time": n, "id": f"e{n}"} for n in range(50))
    candidates = profile(path)["candidates"]
    assert candidates[0]["flags"] == "--key id"
    assert {it["verdict"] for it in candidates} == {"no repeats"}
    assert "nothing but their names" in invoke(path).stdout


def test_a_column_is_quoted_for_the_shell(profile, lines, tmp_path):
    path = lines(["Customer's e-mail;Town", *(f"{n % 30}@example.com;{n % 3}" for n in range(40))], "export.csv")
    flags = profile(path, "--html", tmp_path / "page.html")["candidates"][0]["flags"]
    assert profile(path, *shlex.split(flags))["key"] == "Customer's e-mail"
    assert "Candidates for the key" in (tmp_path / "page.html").read_text()
