def test_verify_reads_the_settings_of_a_pipeline_from_its_name(pipeline, operator):
    pipeline.send({"id": "a"}, {"id": "A"}, {"id": "b"})
    pipeline.run("--key", "id", "--fold-case", "--window", "5m")
    report = operator.json("verify")
    assert (report["input_records"], report["output_records"], report["findings"]) == (3, 2, [])

    pipeline.send({"id": "stray"}, topic=pipeline.output)
    pipeline.send({"id": "c"})
    pipeline.run("--key", "id", "--fold-case", "--window", "5m")
    assert "--dead-letters or --on-duplicate" in operator("verify", status=1).stdout
