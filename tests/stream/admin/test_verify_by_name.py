def test_verify_reads_the_settings_of_a_pipeline_from_its_name(pipeline, operator):
    pipeline.send({"id": "a"}, {"id": "A"}, {"id": "b"})
    pipeline.run("--key", "id", "--fold-case", "--window", "5m")
    report = operator.json("verify")
    assert (report["input_records"], report["output_records"], report["findings"]) == (3, 2, [])

    pipeline.send({"id": "stray"}, topic=pipeline.output)
    pipeline.send({"id": "c"})
    pipeline.run("--key", "id", "--fold-case", "--window", "5m")
    assert operator.json("verify", status=1)["altered"] == 1
    given = ("--input", pipeline.input, "--output", pipeline.output, "--key", "id", "--fold-case", "--window", "5m")
    assert "give the same here, or just --name" in operator("verify", *given, status=1).stdout
