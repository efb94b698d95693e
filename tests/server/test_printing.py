import io
import json

from benthic.web.logs import RunOutput, naming_run


def test_an_unfinished_line_stays_with_the_run_that_printed_it():
    output = RunOutput(stream := io.StringIO())
    with naming_run("one"):
        print("half", end="", file=output)
    with naming_run("two"):
        print("a", "b", file=output)
    lines = map(json.loads, stream.getvalue().splitlines())
    assert [(line["run_id"], line["event"]) for line in lines] == [("one", "half"), ("two", "a b")]
