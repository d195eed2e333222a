import tensorstash as ts

CHECK = ts.SparseLengthsSum("ids", "lengths", table_height=10)
ELEMENTS = [{"ids": [index], "lengths": [1]} for index in (3, 10, 4)]


def test_info_shows_the_checks(command, store):
    store("clicks", ELEMENTS[:1], checks=[CHECK], check_percent=25)
    text = command.text("info", "clicks")
    assert 'SparseLengthsSum(indices="ids", lengths="lengths", table_height=10)' in text
    assert "25% of writes" in text
    info = command.json("info", "clicks")
    fields = {"indices": "ids", "lengths": "lengths", "weights": None, "table_height": 10}
    assert (info["checks"], info["check_percent"]) == ([{"kind": "SparseLengthsSum"} | fields], 25)


def test_verify_finds_and_salvage_leaves_out_what_fails_a_check(command, stash, store):
    store("clicks", ELEMENTS, checks=[CHECK], check_percent=0)
    assert 'field "ids" has 10 at position 0' in command.text("verify", status=1)
    assert [bad["index"] for bad in command.json("salvage", "clicks", "saved")["left_out"]] == [1]
    assert list(stash.dataset("saved")) == ELEMENTS[::2]
    assert stash.info("saved")["checks"] == stash.info("clicks")["checks"]
