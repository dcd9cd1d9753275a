def test_a_key_with_invisible_characters_can_be_typed_as_it_is_listed(pipeline, operator):
    pipeline.send(*({"id": key} for key in ("a\r", "\x1b[31mb", "c\u00a0d\u200b", "e\\new", "A")))
    pipeline.run("--key", "id")
    shown = [key for key in operator.keys("*") if key != "A"]
    assert [operator.json("explain", key)["outcome"] for key in shown] == ["kept"] * 4
    done = operator.json("forget", *shown, r"\x41", r"\ud800")
    assert [each["was_live"] for each in done["keys"]] == [True] * 4 + [False] * 2
    assert operator.keys() == ["A"]
