"""Kinds of stream with known answers. Each gives its records, with the number of the event that each one is."""

import random
from datetime import UTC, datetime

T0 = 1_750_000_000
COUNT = 600


def iso(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC).isoformat()


def code(chance):
    return f"{chance.getrandbits(64):016x}"


def payments(chance):
    return [
        {"id": code(chance), "user": f"u{chance.randrange(200)}", "sum": chance.randrange(3000) / 4, "at": iso(n)}
        for n in range(COUNT)
    ]


def lifecycle(chance, goes_on=0.9, types=("created", "paid", "shipped")):
    """Several types of event for each order, which agree in all but the type and the time."""
    rows = []
    for n in range(COUNT // 2):
        order = {"order": code(chance), "user": f"u{chance.randrange(200)}", "opened": iso(9 * n)}
        for step, kind in enumerate(types):
            rows.append(order | {"type": kind, "at": iso(9 * n + 20 * step)})
            if chance.random() > goes_on:
                break
    return sorted(rows, key=lambda row: row["at"])


def retried(chance, rows, restamp=lambda row, place: {}, share=0.15):
    """Some rows come again a little later. `restamp` gives the fields that each sending sets."""
    places = [(n, n) for n in range(len(rows))]
    places += [(n + chance.uniform(0.1, 8), n) for n in range(len(rows)) if chance.random() < share]
    return [(n, rows[n] | restamp(n != place, place)) for place, n in sorted(places)]


def sent(copy, place):
    return {"sent": iso(place + 0.5)}


def exact(chance):
    return retried(chance, payments(chance))


def outbox(chance):
    def meta(copy, place):
        return {"meta": {"published_at": iso(place + 0.5), "relay": f"relay-{chance.randrange(3)}"}}

    return retried(chance, payments(chance), meta)


def export(chance):
    rows = [{"id": 1000 + n, "name": f"Name {code(chance)}", "town": chance.choice("ABC")} for n in range(COUNT)]
    return [
        (n, rows[n] | {"exported_at": iso(86_400 * day)})
        for day in range(3)
        for n in range(max(0, 200 * day - 60), 200 * day + 200)
    ]


def delivery_ids(chance):
    return retried(chance, payments(chance), lambda copy, place: {"delivery": code(chance)})


def exact_and_restamped(chance):
    once = retried(chance, payments(chance), sent)
    return [pair for pair in once for _ in range(1 + (chance.random() < 0.1))]


def event_types(chance):
    return retried(chance, [row | {"id": code(chance)} for row in lifecycle(chance)])


def event_types_without_ids(chance):
    return retried(chance, lifecycle(chance))


def event_types_restamped(chance):
    return retried(chance, lifecycle(chance), sent)


def rare_second_type(chance):
    return retried(chance, lifecycle(chance, 0.01, ("paid", "refunded")), share=0.6)


def event_types_and_no_copies(chance):
    return retried(chance, lifecycle(chance, 0.2), share=0)


def versions(chance):
    return retried(chance, lifecycle(chance, 0.2, (1, 2, 3)))


def readings(chance):
    rows = [{"device": f"d{n % 20}", "at": T0 + n // 20, "value": chance.randrange(4)} for n in range(COUNT)]
    return retried(chance, rows, sent)


def heartbeats(chance):
    return retried(chance, [{"device": f"d{n % 60}", "site": f"s{n % 6}", "at": iso(n)} for n in range(COUNT)])


def returning_customers(chance):
    users = [
        {"user": code(chance), "town": chance.choice("ABC"), "born": iso(-chance.randrange(10**8))} for _ in range(900)
    ]
    return retried(chance, [chance.choice(users) | {"at": iso(n)} for n in range(COUNT)])


def ids_per_tenant(chance):
    rows = [{"tenant": "xyz"[n % 3], "id": n // 3, "sum": chance.random()} for n in range(COUNT)]
    return retried(chance, rows)


def no_id(chance):
    rows = [{"text": f"a line {code(chance)}", "at": iso(n // 3), "load": chance.random()} for n in range(COUNT)]
    return retried(chance, rows, sent)


def no_copies(chance):
    return retried(chance, payments(chance), sent, share=0)


STREAMS = [
    *(exact, outbox, export, delivery_ids, exact_and_restamped, event_types, event_types_without_ids),
    *(event_types_restamped, rare_second_type, event_types_and_no_copies, versions, readings, heartbeats),
    *(returning_customers, ids_per_tenant, no_id, no_copies),
]


def disguised(rows, seed):
    """The same rows, with the fields in another order and under names that mean nothing or mislead."""
    chance = random.Random(seed)
    pool = ["id", "uuid", "sent_at", "type", "attempt", "event id", "größe", "q", "zz", "it's", "k9", "a.b"]
    chance.shuffle(pool)
    names = {}

    def rename(node):
        if not isinstance(node, dict):
            return node
        names.update({it: pool.pop() for it in node if it not in names})
        return dict(sorted((names[name], rename(value)) for name, value in node.items()))

    return list(map(rename, rows))
