"""Blobs that the journal carries twice or not at all, and blobs that outlive their row's failure."""

import struct

from shop import item, numbers, order, stick, strict_shop, tally


def resend_blob(lab, content, times):
    """Rewrite the newest segment so that the operation with this blob stands in it so many times."""
    (path,) = lab.cut()
    data = path.read_bytes()
    data = bytearray(data[: struct.unpack_from("<Q", data, 40)[0]])
    start, end = data.index(content) - 11, data.index(content) + len(content) + 2
    assert (data[start], data[end - 2 : end]) == (12, b"\0\0")
    block = 48
    while block + 16 + (size := struct.unpack_from("<I", data, block + 12)[0]) < end:
        block += 16 + size
    data[start:end] *= times
    struct.pack_into("<I", data, block + 12, size + (end - start) * (times - 1))
    struct.pack_into("<Q", data, 40, len(data))
    path.write_bytes(data)


def test_a_blob_sent_twice_is_sent_once(lab):
    number = strict_shop(lab).commit(tally(1), order(1, note="'said twice'"), order(2, note="'said once'"))
    resend_blob(lab, b"said twice", 2)
    stick(lab, "cannot update old BLOB")

    found = lab.json("diagnose", expect=1)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "blob_error", number)
    assert [remedy["lossless"] for remedy in found["remedies"]] == [True]
    assert lab.json(*found["remedies"][0]["command"][1:], "--dry-run", where=False)["outcome"] == "would_apply"
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_a_lost_blob_is_skipped(lab):
    number = strict_shop(lab).commit(tally(1), order(1, note="'never sent'"))
    lab.commit(tally(2), order(2, note="'sent'"))
    resend_blob(lab, b"never sent", 0)
    stick(lab, "is not found")

    found = lab.json("diagnose", expect=1)

    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "blob_error", number)
    assert not found["remedies"][0]["lossless"]
    assert lab.json(*found["remedies"][0]["command"][1:], "--dry-run", where=False)["outcome"] == "would_apply"
    assert lab.run_remedy(found["remedies"][0])["skipped"] == [number]
    lab.assert_resumed(equal=False)
    assert (numbers(lab), lab.rows("SELECT ID, NOTE FROM ORDERS")) == ([2], [(2, "sent")])


def test_the_blob_of_a_failed_row_never_lands_in_another(lab):
    """A blob's id is used again by later rows, and the engine keeps a blob whose row it could not store."""
    strict_shop(lab, order(1))
    lab.unpublished("CREATE TABLE SECRET (ID INTEGER PRIMARY KEY, NOTE BLOB SUB_TYPE TEXT)")
    for n in range(3):
        lab.commit(f"INSERT INTO SECRET VALUES ({n}, 'secret {n}')", item(n, 1, f"'public {n}'"))
    stick(lab)

    rehearsed = lab.json("apply", "--dry-run", expect=1)
    failed = lab.json("apply", "--yes", expect=1)
    assert [failure["cause"] for failure in rehearsed["failures"]] == ["missing_table"] * 3
    assert (failed["outcome"], lab.rows("SELECT ID FROM ITEM")) == ("failed", [])
    lab.json("apply", "--exclude-table", "SECRET", "--yes")

    lab.assert_resumed(equal=False)
    assert lab.contents()["ITEM"] == lab.contents("primary")["ITEM"]
